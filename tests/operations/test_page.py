import html
import re

from tests.operations.browser import render
from tests.support.writing import fill

NAME = "<img src=x>&amp;"
ERROR = "<script>document.title = 'ran'</script>"


async def refuse(batch):
    raise ValueError(ERROR)


async def test_the_page_shows_each_capture_and_keeps_text_as_text(pcdc, db, http, script):
    fill(db, 30, first=777_001)
    script.set("hang")
    pcdc.configure(
        script.keys(hang_from_id=777_016),
        {"name": NAME, "handler": f"{__name__}:refuse"},
        batch_size=5,
        partition_rows=10,
        lease=200,
        top=http.top | {"workers": 1},
    )
    await pcdc.start()
    await http.readiness(503, ERROR)
    await http.page(lambda c: len(c["points"]) > 2 and c["status"]["backlog_rows"] == 15)
    markup, console = await render(http.url)

    assert console == []  # a script error, or a refused load from elsewhere, would show here
    assert "<title>1 stalled, 1 ok · pcdc-async</title>" in markup
    failing, loading = re.findall(r"<section class=.*?</section>", markup, re.DOTALL)
    assert f"<h2>{html.escape(NAME)}</h2>" in failing
    assert html.escape(ERROR, quote=False) in failing
    assert "tile failing" in failing
    assert re.findall(r'class="tile (\w+)"', loading)[:3] == ["complete", "held", "waiting"]
    assert "first load: 15 of 30 rows" in loading
    assert re.search(r"about [\d.]+ (s|min) to go", loading)
    assert len(re.findall(r'class="line" d="M[\d.,L]+"', loading)) == 2
    assert not re.search(r"7770\d\d\b", re.sub(r' d="[^"]*"', "", markup))
