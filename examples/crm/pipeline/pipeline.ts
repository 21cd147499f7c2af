// /pipeline: pick a contact, then an action or a status.

import { readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { type ExtensionAPI, parseFrontmatter } from "@earendil-works/pi-coding-agent";

type Fields = { name: string; company: string; status: string };
type Contact = Fields & { id: string };

const STATUSES = ["new", "contacted", "qualified", "won", "lost"];

function readContacts(project: string): Contact[] {
  const folder = join(project, "contacts");
  return readdirSync(folder)
    .filter((file) => file.endsWith(".md"))
    .map((file) => ({
      ...parseFrontmatter<Fields>(readFileSync(join(folder, file), "utf8")).frontmatter,
      id: basename(file, ".md"),
    }));
}

export default function pipeline(pi: ExtensionAPI) {
  pi.registerCommand("pipeline", {
    description: "Pick a contact, then an action or a status",
    async handler(_words, { cwd, ui }) {
      const contacts = readContacts(cwd);
      const labels = contacts.map(({ name, company, status }) => `${name}, ${company} (${status})`);
      const picked = await ui.select("Which contact?", labels);
      if (!picked) return;
      const { id, name, status } = contacts[labels.indexOf(picked)];

      // An extension cannot write to the project, so each action ends as a prompt for the agent.
      const actions: Record<string, () => Promise<string | undefined>> = {
        Qualify: async () => `Qualify ${id}.`,
        "Log a call": async () => {
          const note = await ui.input(`What did ${name} say?`);
          return note && `Log a call with ${id}: ${note}`;
        },
        "Change the status": async () => {
          const next = await ui.select("Which status?", STATUSES.filter((each) => each !== status));
          return next && `Set the status of ${id} to ${next}.`;
        },
      };
      const action = await ui.select(`What next for ${name}?`, Object.keys(actions));
      const prompt = action && (await actions[action]());
      if (prompt) pi.sendUserMessage(prompt);
    },
  });
}
