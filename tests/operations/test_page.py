import html
import re

import pytest

from tests.database.consumer import ALL, plain
from tests.operations.browser import render, visiting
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
    markup, console = await render(http.url, sections=2)

    assert console == []
    assert "<title>1 stalled, 1 ok · pcdc-async</title>" in markup
    failing, loading = re.findall(r"<section class=.*?</section>", markup, re.DOTALL)
    assert f"<h2>{html.escape(NAME)}</h2>" in failing
    assert html.escape(ERROR, quote=False) in failing
    assert "tile failing" in failing
    assert re.search(r'id="source".*<li>[\d.:]+ is a primary</li>', markup)
    assert re.findall(r'class="tile (\w+)"', loading)[:3] == ["complete", "held", "waiting"]
    assert "first load: 15 of 30 rows" in loading
    assert re.search(r"about [\d.]+ (s|min) to go", loading)
    assert len(re.findall(r'class="line" d="M[\d.,L]+"', loading)) == 2
    assert not re.search(r"7770\d\d\b", re.sub(r' d="[^"]*"', "", markup))


@pytest.mark.slow
async def test_many_tables_are_a_short_table_with_a_filter_and_details_on_demand(
    pcdc, db, http, script
):
    for number in range(60):
        db(plain(f"t{number}"))
    db("CREATE TABLE odd (_pcdc_id INT); INSERT INTO t42 VALUES (1, -1)")
    pcdc.configure(ALL | script.keys(poison="raise"), top=http.top, lease=200)
    await pcdc.start()
    await pcdc.run("pause", "t7")
    names = "tbody th"
    async with visiting(http.url) as tab:
        await tab.shows("#summary", ["1 stalled, 1 skipped, 1 paused, 59 ok"])
        await tab.shows("#shown", ["50 of 62 shown"])
        assert (await tab.texts(names))[:3] == ["t42", "odd", "t7"]
        assert await tab.texts("section") == []
        assert await tab.value("document.documentElement.scrollHeight") < 2000
        await tab.click("#more")
        assert len(await tab.texts(names)) == 62

        await tab.value("document.querySelector('#filter').focus()")
        await tab.call("Input.insertText", text="T42 cannot take")
        await tab.shows(names, ["t42"])
        await tab.click("tbody th button")
        await tab.shows("section h2", ["t42"])
        await tab.value("window.isOld = true")
        await tab.call("Page.reload")
        await pcdc.until(lambda: tab.value("!window.isOld"))
        await tab.shows("section h2", ["t42"])
        await tab.shows(names, ["t42"])

        await tab.click("#states .skipped")
        await tab.shows("#shown", ["Nothing matches"])
        await tab.value("document.querySelector('#filter').select()")
        await tab.call("Input.insertText", text="o")
        await tab.shows(names, ["odd"])
        await tab.click("tbody th button")
        assert "set key_columns" in (await tab.texts(".details"))[0]
        assert tab.console == []
