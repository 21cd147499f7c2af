// The relay: a Pi extension that sends each side effect to the panel as a request. It contains no policy.
import childProcess from "node:child_process";
import { createHash, randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import { createReadStream, constants } from "node:fs";
import fs from "node:fs/promises";
import http from "node:http";
import { syncBuiltinESMExports } from "node:module";
import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import { Readable } from "node:stream";

const { sdkUrl, socketPath, channelsPath, tools } = JSON.parse(process.env.PILOTHOUSE_RELAY);
const channels = JSON.parse(await fs.readFile(channelsPath));
// Imported by URL: Node cannot resolve the package name here, and Pi would load Babel to transform this file.
const sdk = await import(sdkUrl);
const agent = new http.Agent({ keepAlive: true });

function postRequest(path, headers, body, signal) {
  return new Promise((resolve, reject) => {
    http.request({ socketPath, agent, path, method: "POST", headers, signal }, resolve)
      .on("error", (error) => reject(signal?.aborted ? signal.reason : error))
      .end(body);
  });
}

// A worker starts while the user is typing. A warm-up request with a stubbed response loads the
// provider's client then, which shortens the time to the first token.
const WARMUP_MARKER = randomUUID();
const WARMUP_RESPONSE = 'data: {"choices":[{"index":0,"delta":{"content":"."},"finish_reason":"stop"}]}\n\n';

async function warmUpProvider({ model, modelRegistry }) {
  const messages = [{ role: "user", content: WARMUP_MARKER, timestamp: 0 }];
  await postRequest("/", {}, "").then((response) => response.toArray());
  await modelRegistry.streamSimple(model, { messages }, { maxRetries: 0 }).result();
}

// The URL of each HTTP MCP server in mcp.json is this prefix and its name. The broker has the real URL.
const MCP_URL_PREFIX = "https://mcp.pilothouse.invalid/";

async function fetchThroughBroker(input, init) {
  // The providers' clients pass a string body. Anything else takes the slower generic path.
  const hasStringBody = !(input instanceof Request) && typeof init?.body === "string";
  const request = hasStringBody ? { ...init, url: String(input) } : new Request(input, init);
  const headers = Object.fromEntries(new Headers(request.headers));
  headers["x-pilothouse-url"] = request.url;
  const body = hasStringBody ? request.body : Buffer.from(await request.arrayBuffer());
  if (body.includes(WARMUP_MARKER)) {
    return new Response(Readable.toWeb(Readable.from([Buffer.from(WARMUP_RESPONSE)])), { headers: { "content-type": "text/event-stream" } });
  }
  const signal = init?.signal ?? request.signal;
  const isMcpRequest = request.url.startsWith(MCP_URL_PREFIX);
  if (isMcpRequest) headers["x-pilothouse-method"] = request.method ?? "GET";
  const response = await postRequest(isMcpRequest ? `/mcp/${request.url.slice(MCP_URL_PREFIX.length)}` : "/model", headers, body, signal);
  const { statusCode: status, statusMessage: statusText } = response;
  const isConnectionError = "x-pilothouse-connection-error" in response.headers;
  const hasBody = !isConnectionError && status !== 204 && status !== 205;
  if (!hasBody) response.resume();
  // Pi decides on a retry by the error's text, so the messages match those of Node's own fetch.
  if (isConnectionError) throw new TypeError("fetch failed");
  return new Response(hasBody ? toBodyStream(response, signal) : null, { status, statusText, headers: response.headers });
}

function toBodyStream(response, signal) {
  const chunks = response[Symbol.asyncIterator]();
  return new ReadableStream({
    async pull(controller) {
      const { done, value } = await chunks.next().catch((cause) => {
        throw signal?.aborted ? signal.reason : new TypeError("terminated", { cause });
      });
      if (done) controller.close();
      else controller.enqueue(value);
    },
    cancel: () => void response.destroy(),
  });
}

async function sendToolRequest(request, signal) {
  try {
    const response = await postRequest("/tool", {}, JSON.stringify(request), signal);
    const result = JSON.parse(Buffer.concat(await response.toArray()));
    if (response.statusCode !== 200) throw new Error(result.error);
    return result;
  } catch (error) {
    throw signal?.aborted ? new Error("aborted") : error;
  }
}

// Pi runs rg and fd itself, and has no option to exclude files. Tool calls are sequential, so module state is safe.
let excludedPatterns = [];
// Set if the panel has run the search in the commands' sandbox.
let searchOutput;
const { spawn } = childProcess;
childProcess.spawn = (program, args, ...rest) => {
  const option = { rg: "--iglob=!", fd: "--exclude=" }[String(program).split("/").pop()];
  if (option && searchOutput !== undefined) return createReplayProcess(searchOutput);
  if (option && excludedPatterns.length) args = args.toSpliced(args.indexOf("--"), 0, ...excludedPatterns.map((pattern) => option + pattern));
  return spawn(program, args, ...rest);
};
syncBuiltinESMExports();

function createReplayProcess(output) {
  const child = Object.assign(new EventEmitter(), { stdout: Readable.from([Buffer.from(output)]), kill() {} });
  child.stdout.on("end", () => setImmediate(() => child.emit("close", 0)));
  return child;
}

// Pi would expand "~" to its own home directory, and not to that of commands.
const expandHome = (path) => path.replace(/^~(?=\/|$)/, "/sandbox/home");

// Pi exports its image detection only for files.
const IMAGE_HEADER_BYTES = 4100;
async function detectImageMimeType(content) {
  const headerPath = join(tmpdir(), "image-header");
  await fs.writeFile(headerPath, content.subarray(0, IMAGE_HEADER_BYTES));
  return sdk.detectSupportedImageMimeTypeFromFile(headerPath).finally(() => fs.rm(headerPath));
}

// The project is mounted for Pi. Any other path is in the commands' sandbox, and the panel sends its entry.
function openLocalFile(path) {
  return {
    path,
    access: () => fs.access(path, constants.R_OK),
    stat: () => fs.stat(path),
    statChild: (name) => fs.stat(join(path, name)),
    readdir: () => fs.readdir(path),
    readFile: () => fs.readFile(path),
    createReadStream: () => createReadStream(path),
    detectImageMimeType: () => sdk.detectSupportedImageMimeTypeFromFile(path),
  };
}

function openSandboxEntry(path, { type, content, entries }) {
  const children = new Map(entries);
  const access = async () => {
    if (type !== "missing") return;
    const message = `${path} does not exist in the sandbox. Outside the project it has only /tmp, a private home, the toolchains and the project's listed folders.`;
    throw Object.assign(new Error(message), { code: "ENOENT" });
  };
  const readFile = async () => {
    await access();
    if (type === "directory") throw Object.assign(new Error(`${path} is a directory. Use ls.`), { code: "EISDIR" });
    return Buffer.from(content, "base64");
  };
  return {
    path,
    access,
    stat: () => access().then(() => ({ isDirectory: () => type === "directory" })),
    statChild: (name) => ({ isDirectory: () => children.get(name) }),
    readdir: () => [...children.keys()],
    readFile,
    async *createReadStream() {
      yield await readFile();
    },
    detectImageMimeType: () => readFile().then(detectImageMimeType),
  };
}

// Operations for Pi's built-in tools that request authorization first. `sendRequest` is bound to one tool call.
function createOperations(sendRequest, search, edits) {
  const authorizedFiles = new Map();
  // For an edit, the panel can replace the file's content with the text that the model has seen.
  let maskedFile;
  const authorizeRead = async (path) => {
    if (!authorizedFiles.has(path)) {
      const response = await sendRequest({ op: "read", path, glob: search?.glob, search, replaced_texts: edits?.map(({ oldText }) => oldText) });
      maskedFile = response.masked_file;
      const entry = response.sandbox_entry;
      const file = entry ? openSandboxEntry(response.path, entry) : openLocalFile(response.path);
      authorizedFiles.set(path, file).set(file.path, file);
      searchOutput = entry?.search_output;
      excludedPatterns.push(...(response.hidden ?? []));
    }
    return authorizedFiles.get(path);
  };
  let baseHash = null;
  return {
    authorizeRead,
    access: async (path) => (await authorizeRead(path)).access(),
    exists: async (path) => (await authorizeRead(path)).stat().then(() => true, () => false),
    isDirectory: async (path) => (await (await authorizeRead(path)).stat()).isDirectory(),
    readdir: async (path) => (await authorizeRead(path)).readdir(),
    // ls calls it for its directory, and then for each child.
    stat: async (path) => authorizedFiles.get(path)?.stat() ?? (await authorizeRead(dirname(path))).statChild(basename(path)),
    detectImageMimeType: async (path) => (await authorizeRead(path)).detectImageMimeType(),
    async *createReadStream(path) {
      yield* (await authorizeRead(path)).createReadStream();
    },
    async readFile(path) {
      const content = await (await authorizeRead(path)).readFile();
      baseHash = maskedFile?.base ?? createHash("sha256").update(content).digest("hex");
      return maskedFile ? Buffer.from(maskedFile.content) : content;
    },
    mkdir: async () => {}, // The panel creates the parent directories when it writes.
    writeFile: (path, content) => sendRequest({ op: "write", path, content, base: baseHash }),
    runProgram: (args) => sendRequest({ op: "program", arguments: args }),
    askQuestion: (question, options) => sendRequest({ op: "question", question, options }),
    async exec(command, _cwd, { onData, timeout }) {
      const result = await sendRequest({ op: "run", command, timeout });
      onData(Buffer.from(result.output));
      return { exitCode: result.exit_code };
    },
  };
}

const createProgramToolDefinition = (_cwd, { operations }) => ({
  label: "program",
  parameters: {
    type: "object",
    properties: { args: { type: "array", items: { type: "string" }, description: "The subcommand, then each argument. No shell reads them." } },
    required: ["args"],
  },
  async execute(_call, { args }) {
    const { output, exit_code } = await operations.runProgram(args);
    if (exit_code) throw new Error(`${output}\nThe tool exited with code ${exit_code}.`);
    return { content: [{ type: "text", text: output || "(no output)" }], details: {} };
  },
});

const createQuestionToolDefinition = (_cwd, { operations }) => ({
  label: "question",
  parameters: {
    type: "object",
    properties: {
      question: { type: "string", minLength: 1, maxLength: 2000 },
      options: { type: "array", maxItems: 8, items: { type: "string", minLength: 1, maxLength: 300 }, description: "Short answers to choose from." },
    },
    required: ["question", "options"],
  },
  async execute(_call, { question, options }) {
    const { answer } = await operations.askQuestion(question, options);
    const text = answer === null ? "The user dismissed the question without an answer." : `The user answered: ${answer}`;
    return { content: [{ type: "text", text }], details: {} };
  },
});

// The panel truncates a command's output, and saves no file.
const omitOutputFile = (createDefinition) => (...args) => {
  const definition = createDefinition(...args);
  return { ...definition, description: definition.description.replace(" If truncated, full output is saved to a temp file.", "") };
};

// Pi saves a long or binary result in its own temporary directory, which no tool can read.
const OUTPUT_FILE_NOTICE = new RegExp(`(Full output:|saved to) ${process.env.TMPDIR.replace(/[^\w/]/g, "\\$&")}/[^\\]\\n]*`, "g");

// What the model is told and offered. The panel sends it before a run and after each step.
let environment = {};

// A hidden tool stays callable, so that the panel refuses the call, records it and gives the reason.
function prepareLoadout({ declared }) {
  const isHidden = (name) => (tools.some((tool) => tool.name === name) ? environment.hidden_tools?.includes(name) : environment.hides_extension_tools);
  return { hiddenDeclarations: declared.map(({ name }) => name).filter(isHidden) };
}

const definitionFactories = {
  question: createQuestionToolDefinition,
  program: createProgramToolDefinition,
  read: sdk.createReadToolDefinition,
  grep: sdk.createGrepToolDefinition,
  find: sdk.createFindToolDefinition,
  ls: sdk.createLsToolDefinition,
  edit: sdk.createEditToolDefinition,
  write: sdk.createWriteToolDefinition,
  bash: omitOutputFile(sdk.createBashToolDefinition),
  powershell: omitOutputFile(sdk.createPowerShellToolDefinition),
};

export default function registerRelay(pi) {
  globalThis.fetch = fetchThroughBroker;
  pi.on("session_start", (_event, context) => void warmUpProvider(context).catch(() => {}));

  for (const { name, like, description } of tools) {
    const createDefinition = (operations) =>
      definitionFactories[like](process.cwd(), { operations, exposeSessionEnvironment: false });
    pi.registerTool({
      ...createDefinition(),
      ...(description && { description, promptSnippet: description.split(". ")[0] }),
      name,
      prepareLoadout,
      // In parallel, a diff can go stale while it waits, and a crash loses finished results.
      executionMode: "sequential",
      async execute(call, input, signal, ...rest) {
        [excludedPatterns, searchOutput] = [[], undefined];
        if (typeof input.path === "string") input = { ...input, path: expandHome(input.path) };
        const search = ["grep", "find"].includes(like) ? input : undefined;
        const operations = createOperations((request) => sendToolRequest({ call, tool: name, ...request }, signal), search, like === "edit" ? input.edits : undefined);
        if (like === "find") {
          // `find` reports its root only to a custom `glob` operation, and then skips fd. So run it twice.
          const glob = async (_pattern, root) => ((input = { ...input, path: (await operations.authorizeRead(root)).path }), []);
          await createDefinition({ ...operations, glob }).execute(call, input, signal, ...rest);
        }
        // Or an extension's own rg would get this call's search output.
        return createDefinition(operations).execute(call, input, signal, ...rest).finally(() => (searchOutput = undefined));
      },
    });
  }

  pi.on("before_agent_start", async ({ systemPromptOptions: { sections, customPrompt } }) => {
    // Pi's own section lists paths that no tool can read. A section can be replaced, but not removed.
    if (!customPrompt) sections.docs = "Pi's own documentation is not available in this session.";
    environment = await sendToolRequest({ op: "environment" });
    // Pi has no hook to change a section during a run, but converts it to a string before each step.
    if (environment.text) sections.environment = { toString: () => environment.text };
  });

  pi.on("tool_result", ({ content, structuredContent }) => {
    if (!content.some(({ text }) => text?.match(OUTPUT_FILE_NOTICE))) return;
    const replaceNotice = (text) => text.replace(OUTPUT_FILE_NOTICE, (_, label) => (label === "saved to" ? "is not available" : "The rest is not available, so request less output"));
    return { content: content.map((block) => (block.text ? { ...block, text: replaceNotice(block.text) } : block)), structuredContent };
  });

  // A handler that throws blocks the call, so the call is denied if the panel is unreachable.
  pi.on("tool_call", async ({ toolCallId, toolName, input }, context) => {
    if (tools.some(({ name }) => name === toolName)) return;
    await sendToolRequest({ op: "use", call: toolCallId, tool: toolName, input }, context.signal);
  });

  // The panel masks secrets in each result. Pi ignores a handler that throws, so a failure withholds the result.
  pi.on("tool_result", async ({ toolCallId, toolName, content, details, structuredContent }) => {
    // The output of a command comes from the panel, which has masked it.
    if (tools.some(({ name, like }) => name === toolName && ["bash", "powershell", "program"].includes(like))) return;
    try {
      return (await sendToolRequest({ op: "result", call: toolCallId, tool: toolName, result: { content, details, structuredContent } })).result;
    } catch (error) {
      const text = `The call ended, but its result was withheld, because it could not be checked for secrets: ${error.message}`;
      return { content: [{ type: "text", text }], details: {}, isError: true };
    }
  });

  // The panel delivers steering messages here, and pauses a run that has reached its limit.
  pi.on("turn_end", async ({ message, toolResults }, context) => {
    if (["error", "aborted"].includes(message.stopReason)) return;
    const response = await sendToolRequest({ op: "step", more: toolResults.length > 0 }, context.signal).catch(() => context.abort());
    if (response?.text) environment = response;
  });

  // Pi records its provider id, and a cost of zero for a model without a price. The history also
  // needs the channel, and whether zero is the real cost.
  pi.on("message_end", ({ message }) => {
    const channel = message.role === "assistant" && channels[message.provider];
    if (channel) return { message: { ...message, pilothouse: { channel: channel.name, free: channel.freeModels.includes(message.model) } } };
  });
  // The pi-messages protocol sends messages as they are stored.
  pi.on("before_provider_request", ({ payload }) => {
    const messages = payload.context?.messages?.map(({ pilothouse, ...message }) => message);
    if (messages) return { ...payload, context: { ...payload.context, messages } };
  });

  pi.registerCommand("pilothouse-partial-reply", {
    description: "Adds an interrupted reply to the context",
    async handler(json, { sessionManager }) {
      const content = `Your last reply was interrupted. The user has seen this partial text:\n<partial_reply>\n${JSON.parse(json)}\n</partial_reply>`;
      const last = sessionManager.getBranch().findLast(({ type }) => type === "message" || type === "custom_message");
      if (last?.content !== content) await pi.sendMessage({ customType: "pilothouse-partial-reply", content, display: false });
    },
  });

  pi.registerCommand("pilothouse-notice", {
    description: "Adds a notice from the panel to the context",
    handler: async (json) => pi.sendMessage({ customType: "pilothouse-notice", content: JSON.parse(json), display: false }),
  });

  // Without a result, Pi would run the user's command itself.
  pi.on("user_bash", async ({ command }) => {
    const result = await sendToolRequest({ op: "run", call: "", tool: "!", command }).catch(({ message }) => ({ output: message }));
    return { result: { output: result.output, exitCode: result.exit_code, cancelled: !("exit_code" in result), truncated: false } };
  });

  // Pi reads no dialog response until startup completes, so an earlier dialog would make it exit.
  let dialogMethods;
  pi.on("session_start", (_, { ui }) => {
    const { select, confirm, input, editor } = ui;
    dialogMethods = { select, confirm, input, editor };
    for (const method in dialogMethods) {
      ui[method] = async (title) => {
        ui.notify(`An extension asked “${title}” while Pi started, and was declined.`, "warning");
        return method === "confirm" ? false : undefined;
      };
    }
  });
  pi.on("resources_discover", (_, { ui }) => void Object.assign(ui, dialogMethods)); // This event follows startup.

  // A session has one history, and the panel controls the current position in it.
  for (const change of ["switch", "fork", "tree"]) pi.on(`session_before_${change}`, () => ({ cancel: true }));

  pi.registerCommand("pilothouse-relay", { description: "Marks the relay as loaded", handler() {} });
}
