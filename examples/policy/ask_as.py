"""Ask the CRM agent in a role, and let a Rego policy answer its approvals."""

import argparse
import json
import sys
from functools import partial
from pathlib import Path

from pilothouse_client import Approval, Pilothouse
from regopy import Interpreter

POLICY_FILE = Path(__file__).with_name("policy.rego")


def evaluate_policy(role: str, approval: Approval) -> bool | str:
    """Return True to allow, or the reason for a denial. If this raises, the client denies."""
    rego = Interpreter()
    rego.add_module(POLICY_FILE.name, POLICY_FILE.read_text("utf-8"))
    # As JSON text, because `set_input` does not escape the quotes in a string.
    policy_input = {"role": role, "tool": approval.tool, "arguments": approval.arguments}
    rego.set_input_term(json.dumps(policy_input))
    allowed = rego.query("allow := data.approvals.allow")[0].bindings["allow"] is True
    print(f"{'Allowed' if allowed else 'Denied'}: {approval.detail}", file=sys.stderr)
    return allowed or f"The policy does not allow this for the role {role}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role")
    parser.add_argument("prompt")
    arguments = parser.parse_args()
    with Pilothouse() as panel:
        for chunk in panel.session(profile="crm").ask(
            arguments.prompt, partial(evaluate_policy, arguments.role)
        ):
            print(chunk, end="", flush=True)
    print()


if __name__ == "__main__":
    main()
