"""Pi extensions that open dialogs."""

from runtime_manager.pi.launch import PI_PACKAGE_NAME
from tests.support.runtime import ensure_runtime_installed

DIALOG_EXTENSION = """export default (pi) => {
  const report = (ui, answer) => ui.notify(`Got ${JSON.stringify(answer)}`);
  pi.on("session_start", async (_, { ui }) => ui.setStatus("early", `Early ${await ui.confirm("Now?", "")}`));
  pi.registerCommand("ask", { handler: async (args, { ui }) => {
    const [method, ...rest] = JSON.parse(args);
    report(ui, await ui[method](...rest));
  } });
  pi.registerCommand("leave", { handler: async (_, ctx) => report(ctx.ui, await ctx.newSession()) });
  pi.registerCommand("hang", { handler: (_, { ui }) => new Promise(() => report(ui, "stuck")) });
};"""  # noqa: E501


def read_rpc_demo():
    pattern = f"versions/*/node_modules/{PI_PACKAGE_NAME}/examples/extensions/rpc-demo.ts"
    return {".pi/extensions/rpc-demo.ts": max(ensure_runtime_installed().glob(pattern)).read_text()}
