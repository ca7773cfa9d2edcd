"""How an import reads the files that other programs export."""

import csv
import io
import json
import shutil
import subprocess
import tracemalloc

import pytest

from pcdc_async import SetupError
from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.errors import Refused
from pcdc_plugins.history.importing.cells import value_of
from pcdc_plugins.history.importing.source import Options, open_records
from pcdc_plugins.history.importing.text import MAX_ROW
from tests.history.rig import USUAL

TEXTS = [
    'say "hi"',
    '"hi" there',
    "a,b;c\td",
    "two\nlines",
    "C:\\new\\",
    "\\N",
    "é\u2028😀",
    "cr\r",
]


async def records_in(path, **options):
    """Maps the number of each line to its record, or to the cause of its refusal."""
    _, records = await open_records(path, Options(**options), Definition.model_validate(USUAL))
    return {span.line: str(r) if isinstance(r, Refused) else r for span, r in records}


@pytest.fixture
def read(tmp_path):
    async def read(content, **options):
        path = tmp_path / "export"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return await records_in(path, **options)

    return read


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ",;\t|")
async def test_a_spreadsheet(read, delimiter, quoting):
    rows = [{"pid": at, "score": text} for at, text in enumerate(TEXTS) if text != "\\N"]
    file = io.StringIO()
    writer = csv.DictWriter(file, ["pid", "score"], delimiter=delimiter, quoting=quoting)
    writer.writeheader()
    writer.writerows(rows)
    found = await read(f"\ufeff{file.getvalue()}\r\n{delimiter}\r\n")
    assert list(found.values()) == rows


async def test_the_exports_of_mysql(db, read):
    rows = [{"pid": at, "score": text, "more": None} for at, text in enumerate([*TEXTS, ""])]
    rows[0]["more"] = [{"name": 'a"b\n'}]
    db("CREATE TABLE t (pid INT PRIMARY KEY, more JSON, score TEXT)")
    values = [(r["pid"], r["more"] and json.dumps(r["more"]), r["score"]) for r in rows]
    db.many("INSERT INTO t VALUES (%s, %s, %s)", values)
    client = [shutil.which("mariadb") or shutil.which("mysql"), "--no-defaults", "-uroot", db.name]
    if not client[0]:
        pytest.skip("no MySQL client is installed")
    client += ["-S", db.server.directory / "mysql.sock", "--default-character-set=utf8mb4"]
    as_json = "SELECT JSON_OBJECT('pid', pid, 'more', more, 'score', score) FROM t"
    for arguments, options in [
        (["--batch", "-e", "SELECT * FROM t"], {}),
        (["-N", "-e", "SELECT * FROM t"], {"columns": ["pid", "more", "score"]}),
        (["-N", "--raw", "-e", as_json], {}),
    ]:
        output = subprocess.check_output([*client, *arguments])
        assert list((await read(output, **options)).values()) == rows


@pytest.mark.parametrize(
    "content",
    [
        '1\ta,"b"\\\n\\\\\t\\N\n2\t\tNULL\n',
        '1,a\\,"b"\\\n\\\\,\\N\n2,,NULL\n',
        '1,"a,\\"b\\"\\\n\\\\",\\N\n2,"","NULL"\n',
    ],
)
async def test_into_outfile(read, content):
    assert await read(content, columns=["pid", "a", "b"]) == {
        1: {"pid": 1, "a": 'a,"b"\n\\', "b": None},
        3: {"pid": 2, "a": "", "b": "NULL"},
    }


async def test_escaped_quotes_do_not_hide_the_delimiter(read):
    found = await read(r'"1";"\"a,b,c\""', columns=["pid", "a"])
    assert found == {1: {"pid": 1, "a": '"a,b,c"'}}


async def test_into_outfile_with_crlf(read):
    found = await read("1,\\N\r\n2,a\\\r\nb\r\n3,c\r\n", columns=["pid", "a"])
    assert [record["a"] for record in found.values()] == [None, "a\r\nb", "c"]


@pytest.mark.parametrize(
    "line",
    [
        r"""1,\"a\"\\nb\\\\,"[{pid: 1, name: 'a''b'}]",True,""",
        r"""1,"\"a\"\nb\\","[{pid: 1, name: 'a''b'}]",True,""" + '\r\n2,\\"a\\",,,',
        '1,"\\"a\\"\nb\\\\","[{\\"pid\\":1,\\"name\\":\\"a\'b\\"}]",true,',
    ],
    ids=["cqlsh", "cqlsh-old", "dsbulk"],
)
async def test_the_tables_of_cassandra(read, line):
    record = {"pid": 1, "a": '"a"\nb\\', "b": [{"pid": 1, "name": "a'b"}], "c": True, "d": None}
    assert (await read(f"pid,a,b,c,d\r\n{line}\r\n"))[2] == record


async def test_the_json_that_cqlsh_shows(read):
    shown = '\n [json]\n------\n  {"pid": 1, "a": "\\\\"b\\\\""}\n\n(1 rows)\n'
    assert await read(shown) == {4: {"pid": 1, "a": '"b"'}}


async def test_bad_json_lines_are_refused_one_by_one(read):
    deep = b"[" * 100_000
    found = await read(
        b'{pid\n{"a": 1.10, "b": 0.12345678901234567891}\n[1]\n{"a": "\xe9"}\n' + deep
    )
    assert found[2] == {"a": 1.1, "b": "0.12345678901234567891"}
    for line, cause in {1: "valid JSON", 3: "object", 4: "UTF-8", 5: "deeply"}.items():
        assert cause in found[line]


async def test_an_ambiguous_file_needs_a_format(read):
    content = 'pid,a\n1,x\n2,"C:\\new"\n'
    with pytest.raises(SetupError, match=r"line 3.*--format csv"):
        await read(content)
    assert (await read(content, format="csv"))[3]["a"] == "C:\\new"
    assert (await read(content, format="cqlsh-old"))[3]["a"] == "C:\new"
    assert (await read('pid,a\n1,C:\\new\n2,5" disk\n'))[2]["a"] == "C:\\new"


@pytest.mark.parametrize("last", ["d", '"d"', 'd"'])
async def test_a_stray_quote_costs_one_line(read, last):
    found = await read(f'pid,a,b\n1,"a,1\n2,b,2\n3,c,3\n4,{last},4\n')
    assert "quote" in found[2]
    assert [found[line]["pid"] for line in (3, 4, 5)] == [2, 3, 4]


async def test_a_long_line_takes_bounded_memory(tmp_path):
    path = tmp_path / "export"
    path.write_text(f"pid,a\n1,{'x' * 20 * MAX_ROW}\n2,b,c\n3\n4,d")
    tracemalloc.start()
    try:
        found = await records_in(path)
        assert tracemalloc.get_traced_memory()[1] < 12 * MAX_ROW
    finally:
        tracemalloc.stop()
    assert "longer than" in found[2] and "more cells" in found[3] and "1 cells" in found[4]
    assert found[5] == {"pid": 4, "a": "d"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1,secret\n", "--columns"),
        ("pid,a,a\n", "twice"),
        ("ID,pid\n", "another case"),
        ("pid, a\n", "spaces"),
        ("pid,a\r1,2\r", "CR alone"),
        ("pid,a\n".encode("utf-16"), "UTF-8"),
        ('[\n{"pid": 1}\n]', "each line"),
    ],
)
async def test_a_file_that_cannot_be_read(read, content, cause):
    with pytest.raises(SetupError, match=cause) as error:
        await read(content)
    assert "secret" not in str(error.value)


def test_the_types_of_cells():
    for text in "007", "7.50", "+7", "-0", "1e5", "9" * 35, "[admin]", "(1)", "{a}", "[1] [2]", "":
        assert value_of(text) == text
    typed = {
        "18446744073709551615": 2**64 - 1,
        "7.0": 7.0,
        "1e-05": 1e-05,
        "1.5E10": 1.5e10,
        "False": False,
        "{'a', 'b'}": ["a", "b"],
        "{1: (2, ), 3: ()}": {"1": [2, None], "3": []},
        "[{a: , b: 2026-05-01, c: 18:00:00.000, d: 0xff, e: null}]": [
            {"a": None, "b": "2026-05-01", "c": "18:00:00.000", "d": "0xff", "e": None}
        ],
    }
    assert repr({text: value_of(text) for text in typed}) == repr(typed)
    assert (deep := "[" * 100_000 + "]") == value_of(deep)
