"""Ask the lead qualifier from a terminal, and confirm each change there."""

import sys

from pilothouse_client import Approval, Pilothouse


def confirm_approval(approval: Approval) -> bool:
    return input(f"\nRun {approval.detail}? [y/N] ").strip().lower() == "y"


with Pilothouse() as panel:
    for chunk in panel.session(profile="crm").ask(" ".join(sys.argv[1:]), confirm_approval):
        print(chunk, end="", flush=True)
    print()
