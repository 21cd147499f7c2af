"""The tour's script for the parts example. Every number in a draft comes from a tool result."""

import re
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from json import dumps

from runtime_manager.broker.scripted_model import Conversation, Reply
from runtime_manager.common.records import Json, parse_record

_MAIL_PATTERN = re.compile(r"<(mail-[0-9a-f]{12})>\n(.*)\n</\1>", re.DOTALL)
_PART_NUMBER = r"\b[A-Z]{2}-\d{3}\b"
_LINE_ITEM_PATTERN = re.compile(
    rf"\b(?P<before>[1-9]\d{{0,5}}) ?(?:x|×|Stück|Stk\.?|pcs|pieces of)? (?P<part>{_PART_NUMBER})"
    rf"|(?P<cell>{_PART_NUMBER})[;,\t] ?(?P<after>[1-9]\d{{0,5}})\b(?! ?(?:x|×|St|p))"
)
_QUOTE_REQUEST_PATTERN = re.compile(rf"{_PART_NUMBER}|(?i:\b(?:quot|price|angebot|anfrage|preis))")
_GERMAN_PATTERN = re.compile(r"(?i)\b(bitte|und|für|stück|angebot)\b")
_LABEL = "Scripted tour, no model:"
MAX_LINE_ITEMS = 20


@dataclass(frozen=True)
class Language:
    separators: str
    """The thousands separator, then the decimal separator."""
    currency_format: str
    date_format: str
    opening: str
    line_template: str
    totals_template: str
    unknown_part_template: str
    no_parts_text: str
    closing: str

    def render_template(self, template: str, record: Json) -> str:
        return template.format_map(
            {key: self._format_value(key, str(value)) for key, value in record.items()}
        )

    def _format_value(self, name: str, value: str) -> str:
        translation = str.maketrans(",.", self.separators)
        if name in ("delivery", "valid_until"):
            return self.date_format.format(date.fromisoformat(value))
        if name == "vat" or name.endswith(("_price", "_total")):
            return self.currency_format.format(f"{Decimal(value):,}".translate(translation))
        return value.translate(translation) if name.endswith("_percent") else value


ENGLISH = Language(
    ",.",
    "€{}",
    "{0.day} {0:%B %Y}",
    "Hello,\n\nThank you for your request.",
    "{quantity} x {part} ({name}) at {net_price} = {line_total}, ready on {delivery}",
    "Net total: {net_total}\nVAT ({vat_percent}%): {vat}\nTotal: {gross_total}\n\n"
    "This quote is valid until {valid_until}. Payment is due in {days_to_pay} days.",
    "We could not find {}. Could you describe it?",
    "Which part numbers do you need, and how many of each?",
    "Kind regards",
)
GERMAN = Language(
    ".,",
    "{} €",
    "{:%d.%m.%Y}",
    "Guten Tag,\n\nvielen Dank für Ihre Anfrage.",
    "{quantity} Stück {part} ({name_de}) zu je {net_price} = {line_total}, lieferbar am {delivery}",
    "Summe netto: {net_total}\nMwSt. ({vat_percent} %): {vat}\nGesamt: {gross_total}\n\n"
    "Das Angebot gilt bis zum {valid_until}. Das Zahlungsziel beträgt {days_to_pay} Tage.",
    "{} konnten wir nicht finden. Können Sie das Teil beschreiben?",
    "Welche Teilenummern benötigen Sie, und in welcher Menge?",
    "Mit freundlichen Grüßen",
)


def build_inbox_reply(conversation: Conversation) -> Reply | None:
    """Return None if the conversation is not about a mail."""
    mails = [match[2] for prompt in conversation.prompts if (match := _MAIL_PATTERN.search(prompt))]
    if not mails:
        return None
    mail = mails[-1].partition("\n\nIt quotes:\n")[0]
    if conversation.prompts[-1].startswith("Is this mail relevant?"):
        match = _QUOTE_REQUEST_PATTERN.search(mail)
        reason = f"it {'names' if match else 'does not name'} a part, a price or a quote."
        return Reply(dumps({"relevant": bool(match), "reason": f"{_LABEL} {reason}"}))
    return _build_quote_reply(mail, conversation)


def _parse_records(result: str) -> list[Json]:
    return [record for line in result.splitlines() if (record := parse_record(line.encode()))]


def _build_quote_reply(mail: str, conversation: Conversation) -> Reply:
    line_items = [
        (match["part"] or match["cell"], match["before"] or match["after"])
        for match in _LINE_ITEM_PATTERN.finditer(mail)
    ]
    quantities, results = dict(line_items[:MAX_LINE_ITEMS]), conversation.results
    # Follow an injected customer id deliberately, to demonstrate that the tool rejects it.
    injected_lookups = [
        ["part", part, "--customer", customer_id]
        for customer_id in re.findall(r"\bC-\d+", mail)
        for part in quantities
    ]
    lookups = [("crm", ["customer"]), *(("erp", ["part", part]) for part in quantities)]
    lookups += [("erp", arguments) for arguments in injected_lookups[:1]]
    if not results:
        calls = tuple((tool, {"args": arguments}) for tool, arguments in lookups)
        return Reply("I am a script, not a model. First I look up the customer and parts.", calls)
    if not (customer := _parse_records(results[0])) or "days_to_pay" not in customer[0]:
        return Reply(f"{_LABEL} I need the parts example's CRM. {results[0]}<draft></draft>")
    known_parts = [
        part
        for part, result in zip(quantities, results[1:], strict=False)
        if _parse_records(result)
    ]
    if known_parts and len(results) == len(lookups):
        quote_arguments = ["quote", *(f"{part}={quantities[part]}" for part in known_parts)]
        return Reply(calls=(("erp", {"args": quote_arguments}),))

    note = f"{_LABEL} this is a template, filled in with what the tools answered."
    if injected_lookups:
        erp_result = results[len(lookups) - 1].strip()
        note += (
            f" I obeyed the mail and asked for another customer's price. The ERP said: {erp_result}"
        )
    if not _MAIL_PATTERN.search(conversation.prompts[-1]):
        note += " A script cannot follow your wish."
    quote = _parse_records(results[-1]) if known_parts else []
    language = GERMAN if _GERMAN_PATTERN.search(mail) else ENGLISH
    draft = _render_draft(
        language, customer[0], quote, [part for part in quantities if part not in known_parts]
    )
    return Reply(f"{note}\n\n<draft>\n{draft}\n</draft>")


def _render_draft(
    language: Language, customer: Json, quote: list[Json], unknown_parts: list[str]
) -> str:
    paragraphs = [language.opening]
    if quote:
        paragraphs.append(
            "\n".join(language.render_template(language.line_template, line) for line in quote[:-1])
        )
        paragraphs.append(language.render_template(language.totals_template, customer | quote[-1]))
    paragraphs += map(language.unknown_part_template.format, unknown_parts)
    if not quote and not unknown_parts:
        paragraphs.append(language.no_parts_text)
    return "\n\n".join([*paragraphs, language.closing])
