// Prints the model catalogue of the Pi whose SDK is at the URL in argv[2], as JSON.
const sdk = await import(process.argv[2]);
const modelRuntime = await sdk.ModelRuntime.create({ modelsPath: null });

// Pi does not export its default models. A session with only this provider's key selects one.
async function findDefaultModel(providerId) {
  await modelRuntime.setRuntimeApiKey(providerId, "sk-placeholder");
  const { session } = await sdk.createAgentSession({ modelRuntime, sessionManager: sdk.SessionManager.inMemory() });
  const { model } = session;
  session.dispose();
  await modelRuntime.removeRuntimeApiKey(providerId);
  return model?.provider === providerId ? model.id : undefined;
}

const providers = [];
for (const { id, name, baseUrl, auth } of modelRuntime.getProviders()) {
  const models = modelRuntime.getModels(id);
  if (!auth.apiKey || !models.length) continue;
  const defaultId = await findDefaultModel(id);
  const ordered = models.toSorted((a, b) => (b.id === defaultId) - (a.id === defaultId));
  const primary = ordered.find((model) => model.baseUrl === baseUrl) ?? ordered[0];
  providers.push({
    id,
    name,
    api: primary.api,
    base_url: primary.baseUrl,
    base_urls: [...new Set(models.map((model) => model.baseUrl))],
    entries: Object.fromEntries(ordered.map((model) => [model.id, JSON.stringify(model)])),
  });
}
process.stdout.write(JSON.stringify(providers), () => process.exit());
