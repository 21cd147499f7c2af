"""Matches the parts of a command line with rules, and says which parts remain."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from workbench.models import Approval, Rule
from workbench.policy.command_parser import Word
from workbench.policy.command_parts import CommandPart, PartKind, split_command_line
from workbench.policy.inspection import has_plain_sed_script
from workbench.policy.path_patterns import build_exact_pattern
from workbench.policy.rule_suggestions import SED_IN_PLACE_PREFIX, suggest_prefix
from workbench.policy.rules import matches_path_pattern
from workbench.policy.secret_files import is_secret_file
from workbench.sandbox.git_protection import is_run_by_git
from workbench.transcript.items import UncoveredPart

Kind = Approval.Kind
_INSPECTION_KINDS = (PartKind.NEUTRAL, PartKind.INSPECTION, PartKind.PREDICTED_INSPECTION)


@dataclass
class Coverage:
    matched_rules: list[Rule] = field(default_factory=list)
    uncovered_parts: list[UncoveredPart] = field(default_factory=list)


class CommandMatcher:
    """Blocks, because it resolves paths. `rules` are of every kind."""

    def __init__(self, command: str, project_directory: Path, rules: Sequence[Rule]) -> None:
        self._project_directory, self._rules = project_directory, rules
        self._parts = split_command_line(command, project_directory)
        self._denied_reads = self._list_rules(Kind.READ, allows=False)

    @property
    def only_inspects(self) -> bool:
        """Git's objects would reveal a denied file that the mounts hide."""
        return all(
            part.kind in _INSPECTION_KINDS and not (self._denied_reads and _runs_git(part))
            for part in self._parts
        )

    def find_denied_redirection(self) -> Rule | None:
        for part in self._parts:
            kind = Kind.WRITE if part.kind == PartKind.WRITE else Kind.READ
            for path in () if part.spellings else part.paths:
                if rule := self._find_path_rule(kind, path, allows=False):
                    return rule
        return None

    def match_rules(self, allows_inspection: bool, offers_inspection: bool) -> Coverage:
        """For a line that will run with a writable project."""
        coverage = Coverage()
        for part in self._parts:
            is_inspection = part.kind == PartKind.INSPECTION and not (
                self._may_read_denied(part) or self._reads_secret_file(part)
            )
            if part.kind == PartKind.WRITE:
                self._match_write(part, coverage)
            elif rule := self._find_command_rule(part):
                coverage.matched_rules.append(rule)
            elif part.kind == PartKind.NEUTRAL or (is_inspection and allows_inspection):
                continue
            elif offers_inspection and (is_inspection or self.only_inspects):
                part_rule = (Rule.INSPECT_KIND, Rule.INSPECT_PATTERN)
                coverage.uncovered_parts.append(UncoveredPart(part.source, *part_rule))
            else:
                # A rule for `cat` would expose every secret file.
                pattern = "" if self._reads_secret_file(part) else _suggest_command_pattern(part)
                coverage.uncovered_parts.append(UncoveredPart(part.source, Kind.COMMAND, pattern))
        return coverage

    def _list_rules(self, kind: str, allows: bool) -> list[Rule]:
        return [rule for rule in self._rules if (rule.kind, rule.allows) == (kind, allows)]

    def _find_path_rule(self, kind: str, path: str, allows: bool) -> Rule | None:
        rules = self._list_rules(kind, allows)
        return next((rule for rule in rules if matches_path_pattern(rule.pattern, path)), None)

    def _may_read_denied(self, part: CommandPart) -> bool:
        return bool(self._denied_reads) and any(
            path == "."
            or (self._project_directory / path).is_dir()
            or self._find_path_rule(Kind.READ, path, allows=False)
            for path in part.paths
        )

    def _reads_secret_file(self, part: CommandPart) -> bool:
        project = self._project_directory
        return any(
            os.path.isfile(project / path)
            and is_secret_file(project, project / path, path)
            and not self._find_path_rule(Kind.READ, path, allows=True)
            for path in part.paths
        )

    def _match_write(self, part: CommandPart, coverage: Coverage) -> None:
        project = self._project_directory
        for path in part.paths:
            if is_run_by_git(project, project / path) or is_secret_file(
                project, project / path, path
            ):
                coverage.uncovered_parts.append(UncoveredPart(part.source, Kind.WRITE, ""))
            elif rule := self._find_path_rule(Kind.WRITE, path, allows=True):
                coverage.matched_rules.append(rule)
            else:
                pattern = build_exact_pattern(path) if path.isprintable() else ""
                coverage.uncovered_parts.append(UncoveredPart(part.source, Kind.WRITE, pattern))

    def _find_command_rule(self, part: CommandPart) -> Rule | None:
        if part.kind == PartKind.UNKNOWN:
            return None
        for rule in self._list_rules(Kind.COMMAND, allows=True):
            prefix = tuple(shlex.split(rule.pattern))
            if any(_matches_prefix(words, prefix) for words in part.spellings):
                return rule
        return None


def _runs_git(part: CommandPart) -> bool:
    return bool(part.spellings) and part.spellings[-1][0].text == "git"


def _list_literal_texts(words: Sequence[Word]) -> tuple[str, ...]:
    return tuple(word.text for word in takewhile(lambda word: not word.is_dynamic, words))


def _matches_prefix(words: Sequence[Word], prefix: tuple[str, ...]) -> bool:
    texts = _list_literal_texts(words)
    # This rule is for editing files, so it does not cover a script that runs commands.
    if prefix == SED_IN_PLACE_PREFIX:
        # "?" is valid as a file operand, and invalid as a script.
        arguments = ["?" if word.is_dynamic else word.text for word in words[1:]]
        return texts[:2] == prefix and has_plain_sed_script(arguments)
    # Otherwise the rule `A=1` would cover `A=1 rm x`.
    if len(words) > len(prefix) and all(re.match(r"\w+=", text) for text in prefix):
        return False
    return texts[: len(prefix)] == prefix


def _suggest_command_pattern(part: CommandPart) -> str:
    if part.kind == PartKind.UNKNOWN or not part.spellings:
        return ""
    words = part.spellings[-1]
    pattern = suggest_prefix([word.text for word in words], len(_list_literal_texts(words)))
    return pattern if pattern and _matches_prefix(words, tuple(shlex.split(pattern))) else ""
