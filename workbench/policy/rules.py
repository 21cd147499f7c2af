"""Validates rule patterns and matches rules against requests."""

import os
import re
import shlex
from collections.abc import Sequence
from functools import lru_cache

from pathspec import GitIgnoreSpec
from yarl import URL

from runtime_manager.common.exceptions import InvalidInputError
from workbench.models import Approval, Rule
from workbench.policy.bash_analysis import Words, analyze_command, has_expansion
from workbench.policy.command_parser import SimpleCommand, parse_command_line
from workbench.policy.path_patterns import build_exact_pattern
from workbench.sandbox.proxy import format_host

Kind, Risk = Approval.Kind, Approval.Risk
MAX_PATTERN_LENGTH = 1000
# No allow rule applies to these risks. A user must approve each request.
_MANUAL_APPROVAL_RISKS = (Risk.GIT, Risk.NO_UNDO, Risk.OUTSIDE, Risk.UNCONFINED)


@lru_cache(maxsize=1024)
def _compile_path_pattern(pattern: str) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines([pattern])


def matches_path_pattern(pattern: str, path: str) -> bool:
    # The wildcards of pathspec do not match a newline.
    return _compile_path_pattern(pattern).match_file(path.replace("\n", "\0"))


def needs_manual_approval(request: Approval) -> bool:
    overwrites_secret_file = (request.kind, request.risk) == (Kind.WRITE, Risk.SECRET)
    return request.risk in _MANUAL_APPROVAL_RISKS or overwrites_secret_file


def _is_outside_project(request: Approval) -> bool:
    """Allow rules are written for the project's files, so they do not cover such a request."""
    return request.kind in (Kind.READ, Kind.WRITE) and request.target.startswith("/")


def _is_unsupported_pattern(pattern: str) -> bool:
    """Whether `pattern` would never match, be slow, or have another meaning in a search tool."""
    without_escapes = re.sub(r"\\.|\[[^\]/]+\]", "x", pattern)
    return without_escapes.count("*") > 8 or bool(
        re.search(r"[{}\[]|^~/|//|(^|/)\.\.?(/|$)", without_escapes)
    )


def _clean_command_pattern(pattern: str) -> str:
    match parse_command_line(pattern):
        case [SimpleCommand(words=words)] if not any(word.is_dynamic for word in words):
            return shlex.join(word.text for word in words)
    raise ValueError(pattern)


def clean_pattern(kind: str, raw_pattern: str) -> str:
    if kind == Rule.INSPECT_KIND:
        return Rule.INSPECT_PATTERN
    pattern = raw_pattern.strip()
    if not pattern or len(pattern) > MAX_PATTERN_LENGTH or not pattern.isprintable():
        raise InvalidInputError(
            "invalid_rule_length",
            "A rule is one line of 1 to {max_length:,} characters. Enter one.",
            max_length=MAX_PATTERN_LENGTH,
        )
    try:
        if kind in (Kind.READ, Kind.WRITE):
            pattern = "/" + pattern[2:] if pattern.startswith("./") else pattern
            if not any(
                compiled.include for compiled in _compile_path_pattern(pattern).patterns
            ) or _is_unsupported_pattern(pattern):
                raise ValueError
        elif kind == Kind.COMMAND:
            pattern = _clean_command_pattern(pattern.removesuffix(":*").removesuffix(" *"))
        elif kind == Kind.HOST:
            has_wildcard, address = pattern.startswith("*."), pattern.removeprefix("*.")
            url = URL(address if "://" in address else f"http://{address}")
            if not url.raw_host or "*" in url.raw_host or " " in address:
                raise ValueError
            pattern = "*." * has_wildcard + format_host(url.raw_host, url.port)
    except ValueError:
        raise InvalidInputError(
            "invalid_rule_pattern",
            "“{pattern}” is not {expected}. Correct it.",
            pattern=pattern,
            expected=Rule.EXAMPLES[kind],
        ) from None
    return pattern


def suggest_pattern(request: Approval) -> str:
    """Return "" if no rule can replace a user's approval of `request`."""
    if needs_manual_approval(request) or _is_outside_project(request):
        return ""
    pattern = request.target
    if request.kind in (Kind.READ, Kind.WRITE):
        pattern = build_exact_pattern(request.target)
    return pattern if pattern.isprintable() and len(pattern) <= MAX_PATTERN_LENGTH else ""


def _matches_request(rule: Rule, request: Approval) -> bool:
    if request.kind in (Kind.READ, Kind.WRITE):
        path = request.target
        candidates = [path, f"{path}/"] if request.tool in ("ls", "grep", "find") else [path]
        return path != "." and any(matches_path_pattern(rule.pattern, each) for each in candidates)
    # A rule for a command tool matches all of its subcommands.
    if request.kind != Kind.HOST:
        return f"{request.target} ".startswith(f"{rule.pattern} ")
    hosts = [request.target]
    # A deny rule applies to every port.
    if not rule.allows:
        hosts.append(re.sub(r":\d+$", "", request.target))
    if not rule.pattern.startswith("*."):
        return rule.pattern in hosts
    if rule.allows and request.risk == Risk.PRIVATE:
        return False
    return any(host.endswith(rule.pattern[1:]) for host in hosts)


def find_allow_rule(rules: Sequence[Rule], request: Approval) -> Rule | None:
    """For any request but a command, whose parts are matched separately."""
    if needs_manual_approval(request) or _is_outside_project(request):
        return None
    return next((rule for rule in rules if _matches_request(rule, request)), None)


def find_deny_rule(rules: Sequence[Rule], request: Approval) -> Rule | None:
    if request.kind != Kind.COMMAND:
        return next((rule for rule in rules if _matches_request(rule, request)), None)
    commands = analyze_command(request.target).commands if rules else []
    for rule in rules:
        if any(_matches_command(words, rule.pattern) for words in commands):
            return rule
    return None


def could_match_deny_rule(rules: Sequence[Rule], command: str) -> bool:
    """Whether `command` could match one of the deny `rules` after run-time expansion."""
    if not rules:
        return False
    programs = {os.path.basename(shlex.split(rule.pattern)[0]) for rule in rules}
    analysis = analyze_command(command)
    return not analysis.is_complete or any(
        program in programs and any(map(has_expansion, arguments))
        for program, *arguments in analysis.commands
    )


def _matches_command(words: Words, pattern: str) -> bool:
    """Match a subsequence, so that a rule for `git push` matches `git -C . push`."""
    program, *expected_arguments = shlex.split(pattern)
    arguments = iter(words[1:])
    return words[0] == os.path.basename(program) and all(
        word in arguments for word in expected_arguments
    )
