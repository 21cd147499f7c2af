"""A CRM in Markdown files, as a command tool. It needs only the standard library."""

import argparse
import os
import re
import sys
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path

# The panel sets PILOTHOUSE_PROJECT. Without it, use the sample data.
DATA_DIRECTORY = Path(os.environ.get("PILOTHOUSE_PROJECT", Path(__file__).with_name("data")))
STATUSES = ("new", "contacted", "qualified", "won", "lost")

# Each scale lists (minimum value, points), highest first.
EMPLOYEE_SCALE = ((500, 25), (100, 18), (20, 10))
REVENUE_SCALE = ((50_000_000, 25), (10_000_000, 18), (1_000_000, 10))
INDUSTRY_POINTS = {"logistics": 20, "manufacturing": 15, "retail": 10}
ROLE_POINTS = {"executive": 15, "director": 12, "manager": 8}
# (maximum days since the last interaction, points).
RECENCY_SCALE = ((7, 15), (30, 10), (90, 5))


@dataclass(frozen=True)
class Record:
    """A Markdown file whose front matter is `key: value` lines."""

    path: Path

    @property
    def text(self) -> str:
        return self.path.read_text("utf-8-sig")

    def _find_line(self, key: str) -> re.Match[str]:
        front_matter = self.text.partition("\n---")[0]
        line = re.search(rf"^{key}:(.*)$", front_matter, re.MULTILINE)
        return line or sys.exit(f"{self.path.name} has no {key} in its front matter.")

    def __getitem__(self, key: str) -> str:
        return self._find_line(key)[1].strip().strip("\"'")

    def __setitem__(self, key: str, value: str) -> None:
        text, line = self.text, self._find_line(key)
        self.path.write_text(f"{text[: line.start()]}{key}: {value}{text[line.end() :]}", "utf-8")

    def get_integer(self, key: str) -> int:
        if not self[key].isdecimal():
            sys.exit(f"{self.path.name} has the {key} {self[key]}. Write it in digits only.")
        return int(self[key])

    def get_date(self) -> date:
        try:
            return date.fromisoformat(self["date"])
        except ValueError:
            sys.exit(f"{self.path.name} has the date {self['date']}. Write it as YYYY-MM-DD.")


def load_records(directory_name: str) -> dict[str, Record]:
    return {
        path.stem: Record(path) for path in sorted((DATA_DIRECTORY / directory_name).glob("*.md"))
    }


def get_contact(id: str) -> Record:
    return load_records("contacts").get(id) or sys.exit(
        f"There is no contact {id}. Search for the id."
    )


def list_interactions(id: str) -> list[Record]:
    return [record for record in load_records("interactions").values() if record["contact"] == id]


def get_scale_points(scale: tuple[tuple[int, int], ...], value: int) -> int:
    return next((points for minimum, points in scale if value >= minimum), 0)


def compute_points(id: str) -> dict[str, int]:
    lead = get_contact(id)
    last_date = max(map(Record.get_date, list_interactions(id)), default=date.min)
    idle_days = (date.today() - last_date).days
    return {
        "company size": get_scale_points(EMPLOYEE_SCALE, lead.get_integer("employees")),
        "revenue": get_scale_points(REVENUE_SCALE, lead.get_integer("revenue")),
        "industry fit": INDUSTRY_POINTS.get(lead["industry"].lower(), 0),
        "role": ROLE_POINTS.get(lead["role"].lower(), 0),
        "recency": next((points for maximum, points in RECENCY_SCALE if idle_days <= maximum), 0),
    }


def format_rating(total: int) -> str:
    return f"{total} {'hot' if total >= 80 else 'warm' if total >= 50 else 'cold'}"


def search_contacts(words: list[str]) -> str:
    totals = {
        id: sum(compute_points(id).values())
        for id, lead in load_records("contacts").items()
        if all(word.casefold() in f"{id} {lead.text}".casefold() for word in words)
    }
    lines = []
    for id in sorted(totals, key=lambda id: -totals[id]):
        lead = get_contact(id)
        summary = f"{lead['name']}, {lead['company']}, {lead['status']}"
        lines.append(f"{id}: {summary}, {format_rating(totals[id])}")
    return "\n".join(lines) or "No contact has all of those words."


def show_contact(id: str) -> str:
    return "\n".join(record.text for record in (get_contact(id), *list_interactions(id)))


def score_contact(id: str) -> str:
    points_by_criterion = compute_points(id)
    lines = [f"{criterion}: {points}" for criterion, points in points_by_criterion.items()]
    return "\n".join([*lines, f"total: {format_rating(sum(points_by_criterion.values()))}"])


def update_status(id: str, status: str) -> str:
    get_contact(id)["status"] = status
    return f"{id} is now {status}."


def log_interaction(id: str, kind: str, note: str) -> str:
    name, now = get_contact(id)["name"], datetime.now()
    front_matter = f"---\ncontact: {id}\ndate: {now.date()}\nkind: {kind}\n---"
    path = DATA_DIRECTORY / "interactions" / f"{now:%Y-%m-%d-%H%M%S%f}-{id}.md"
    path.write_text(f"{front_matter}\n{note}\n", "utf-8")
    return f"Logged the {kind} with {name}."


def main() -> None:
    parser = argparse.ArgumentParser(prog="crm")
    add_parser = parser.add_subparsers(required=True).add_parser
    handlers = {
        "search": search_contacts,
        "show": show_contact,
        "score": score_contact,
        "update": update_status,
        "log": log_interaction,
    }
    commands = {handler: add_parser(name) for name, handler in handlers.items()}
    for handler, command in commands.items():
        command.set_defaults(handler=handler)
        if handler is not search_contacts:
            command.add_argument("id")
    commands[search_contacts].add_argument("words", nargs="*")
    commands[update_status].add_argument("status", choices=STATUSES)
    commands[log_interaction].add_argument("kind", choices=("call", "email", "meeting"))
    commands[log_interaction].add_argument("note")
    arguments = vars(parser.parse_args())
    print(arguments.pop("handler")(**arguments))


if __name__ == "__main__":
    main()
