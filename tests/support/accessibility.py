"""Browser scripts that find accessibility violations and horizontal overflow."""

from pathlib import Path

import axe_playwright_python

LONG_WORD = "long" * 40
AXE_SCRIPT = Path(axe_playwright_python.__file__).with_name("axe.min.js")
FIND_SERIOUS_VIOLATIONS = """async (rules) => {
  const { violations } = await axe.run({ resultTypes: ["violations"], ...(rules && { runOnly: rules }) });
  return violations.filter(({ impact }) => ["serious", "critical"].includes(impact))
    .flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`));
}"""  # noqa: E501
FIND_OVERFLOWING_ELEMENTS = """() => [...document.querySelectorAll("html, body, .scroll, #sessions, #menu, dialog")]
  .filter((box) => box.scrollWidth > box.clientWidth).map((box) => `too wide: ${box.id || box.className}`)"""  # noqa: E501
