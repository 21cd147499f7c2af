"""Math and diagrams in a reply, under the page's CSP."""

from playwright.sync_api import expect

from runtime_manager.broker.scripted_model import Reply
from tests.support.browser import open_page, send_message, wait_until_idle

REPLY = r"""**注意：**请先备份。It costs $5 and $10, and $a*b*c$ is at https://example.com/a_b.

$$
\begin{aligned} f(x) &= \frac{1}{2} \sum_{i=1}^n x_i^2 \\ g &= \sqrt{\alpha} \end{aligned}
$$

- [x] Done
- [ ] Open

```mermaid
flowchart LR
  A[Start<br>here] --> B{Tests pass?} -->|yes| C["<img src='/canary'> 合并"]
```

```mermaid
flowchart LR
  A --> -->
```
"""


def test_math_and_diagrams_are_drawn_live_and_after_a_reload(page, panel, model, project):
    response_urls = []
    page.on("response", lambda response: response_urls.append(response.url))
    open_page(page, panel, panel.open_session(project).path)
    assert not any("diagram-frame" in url for url in response_urls)
    send_message(page, model.add_script(Reply(REPLY, delta_interval_seconds=0.005)))
    wait_until_idle(page)
    for _ in range(2):
        expect(page.locator(".reply mfrac")).to_be_visible()
        expect(page.locator(".diagram-error")).to_contain_text("could not be drawn")
        assert page.locator(".diagram img").evaluate("i => i.decode().then(() => i.width)") > 200
        page.reload()
    assert not any("canary" in url for url in response_urls)
