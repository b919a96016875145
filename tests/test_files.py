import gzip
import json
import random
import subprocess
import sys
import zipfile
from datetime import UTC, datetime

import polars as pl
import pytest
from pydantic import ValidationError

from connectors.errors import StreamrecError
from connectors.files import grids, sorting
from connectors.files.events import read_events
from connectors.files.options import FileOptions
from connectors.records import Kind
from connectors.wire import MAX_ITEMS, decode_event

NOON = 1772366400000  # 2026-03-01T12:00:00Z
HOUR = 3_600_000
CLEAN = """\
user_id,item_id,type,timestamp,order_id,price,quantity
u1,007,click,2026-03-01T12:00:00,,,
17850,café,purchase,2026-03-14T12:00:00,o1,1219.9,2
17850,b,purchase,2026-03-14T12:00:00,o1,5.25,1
"""


@pytest.fixture
def load(tmp_path):
    def load(content, name="log.csv", **options):
        path = tmp_path / name
        if callable(content):
            content(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        log = read_events(path, FileOptions(**options))
        events = [event for batch in log.batches() for event in batch]
        report = log.report
        assert log.rows == report.read == report.used + report.skipped.total() + report.rejected.total()
        return events, report

    return load


def as_workbook(rows):
    """The fewest parts that make an xlsx file, with the rows on its second sheet."""

    def cell(value):
        return f'<c t="inlineStr"><is><t>{value}</t></is></c>' if isinstance(value, str) else f"<c><v>{value}</v></c>"

    def write(path):
        sheets = "".join(f'<sheet name="s{n}" sheetId="{n}" r:id="r{n}"/>' for n in (1, 2))
        kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        link = '<Relationship Id="r{}" Type="' + kind + '/{}" Target="{}"/>'
        links = "".join(link.format(n, "worksheet", f"worksheets/{n}.xml") for n in (1, 2))
        root = link.format(0, "officeDocument", "xl/workbook.xml")
        with zipfile.ZipFile(path, "w") as book:
            book.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
            book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{kind}"><sheets>{sheets}</sheets></workbook>')
            book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
            for n, table in ((1, [["Notes"]]), (2, rows)):
                data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in table)
                book.writestr(f"xl/worksheets/{n}.xml", f"<worksheet><sheetData>{data}</sheetData></worksheet>")

    return write


def test_a_clean_file_gives_its_values(load):
    (click, order), report = load(CLEAN)
    assert (click.user, click.kind, click.time, click.items) == ("u:u1", Kind.CLICK, NOON, ["007"])
    assert (order.user, order.order_id, order.items) == ("u:17850", "o1", ["café", "b"])
    assert (order.prices, order.quantities) == ([1219.9, 5.25], [2, 1])
    assert str(report) == "3 rows read, 3 used, 0 skipped, 0 rejected"


FRAME = pl.read_csv(CLEAN.encode())
SPREADSHEET = """\
\ufeffOrders, March\r
\r
Customer ID;StockCode;Event Type;InvoiceDate;InvoiceNo;Unit Price;QTY;\r
u1;007;View;01.03.2026 12:00;NA;(not set);;\r
;;;;;;;\r
17850.0; café ;BUY;14.03.2026 12:00;o1;1.219,90 €;2;\r
17850;b;transaction;14.03.2026 12:00;o1;5,25;1,0;\r
"""


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("log.csv", SPREADSHEET, {}),
        ("log.TSV", CLEAN.replace(",", "\t").replace("\n", "\r"), {}),
        ("log.csv.gz", gzip.compress(CLEAN.encode()), {}),
        ("log.csv", CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        ("log.csv", CLEAN.split("\n", 1)[1], {"header": CLEAN.split("\n")[0]}),
        ("log.csv", CLEAN.replace("user_id", "who"), {"columns": {"user_id": "WHO"}}),
        ("log.csv", CLEAN.replace("click", "7"), {"event_names": {"7": "click"}}),
        ("log.jsonl", FRAME.write_ndjson().replace("null", "NaN"), {}),
        ("log.json", FRAME.write_ndjson(), {}),
        ("log.json.gz", gzip.compress(json.dumps({"data": FRAME.to_dicts()}, indent=1).encode()), {}),
        ("log [1].parquet", FRAME.with_columns(pl.col("timestamp").str.to_datetime()).write_parquet, {}),
        ("log.xlsx", as_workbook([["Sales"], FRAME.columns, *([c or "" for c in r] for r in FRAME.rows())]), {}),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("log") else "",
)
def test_another_form_of_the_file_gives_the_same_events(load, name, content, options):
    assert load(content, name, **options)[0] == load(CLEAN)[0]


@pytest.mark.parametrize("time", ["2026-03-01T13:00:00.123+01:00", 1772366400, "1772366400123456", 5])
def test_a_row_equals_the_same_event_on_a_topic(load, time):
    row = {"user_id": 7, "item_id": "a", "type": "addtocart", "timestamp": time, "price": 2.5}
    on_topic = decode_event(None, json.dumps(row).encode(), Kind.CLICK, 0, "")
    assert load(json.dumps(row), "log.jsonl")[0] == load(pl.DataFrame([row]).write_csv())[0] == [on_topic]


@pytest.mark.parametrize("runs", [2, 3, 16])
def test_shuffled_rows_are_merged_by_time_and_ties_keep_file_order(load, monkeypatch, runs):
    monkeypatch.setattr(sorting, "_MAX_RUNS", runs)
    monkeypatch.setattr(grids, "CHUNK_ROWS", 50)
    monkeypatch.setattr(sorting, "_BLOCK_ROWS", 7)
    monkeypatch.setattr(sorting, "_MERGE_ROWS", 20)
    monkeypatch.setattr(sorting, "_MEMORY_BYTES", 1000)
    times = random.Random(0).choices(range(NOON, NOON + 40), k=400)
    rows = [f"u,{n},{time},{'o1' if n % 100 == 0 else ''}" for n, time in enumerate(times)]
    events, _ = load("\n".join(["user_id,item_id,timestamp,order_id", *rows]))
    last = max(range(0, 400, 100), key=lambda n: (times[n], n))
    expected = [n for n in sorted(range(400), key=times.__getitem__) if n % 100 or n == last]
    assert [event.items for event in events] == [[str(n)] if n % 100 else ["0", "100", "200", "300"] for n in expected]


def test_the_merge_holds_no_more_rows_for_a_longer_file(monkeypatch):
    for name, value in {"_BLOCK_ROWS": 10, "_MERGE_ROWS": 40, "_MAX_RUNS": 4}.items():
        monkeypatch.setattr(sorting, name, value)
    sorter, times = sorting.TimeSorter(), random.Random(0).sample(range(2000), 2000)
    for frame in pl.DataFrame({"time": times, "position": range(2000)}).iter_slices(50):
        sorter.add(frame)
    frames = list(sorter.sorted())
    assert pl.concat(frames)["time"].to_list() == sorted(times)
    assert max(frame.height for frame in frames) <= 80


def test_an_order_is_placed_dated_and_named_by_its_last_line(load):
    events, _ = load("event_id,user_id,item_id,timestamp,order_id\ne1,u,a,1,o\ne2,u,x,2,\ne3,u,b,3,o\ne4,v,c,4,o")
    found = [(event.event_id, event.time, event.items) for event in events]
    assert found == [("e2", 2000, ["x"]), ("e3", 3000, ["a", "b"]), ("e4", 4000, ["c"])]


def test_purchases_without_an_order_id_group_by_user_and_time(load):
    events, _ = load("user_id,item_id,timestamp\nu,a,1\nv,b,1\nu,c,1\nu,d,2", default_type="purchase")
    assert [event.items for event in events] == [["b"], ["a", "c"], ["d"]]
    assert events[1].event_id == load("user_id,item_id,timestamp,type\nu,c,1,purchase")[0][0].event_id


def test_returns_and_cancellations_are_not_purchases_and_guests_are_kept(load):
    events, report = load(
        "CustomerID,sku,time,InvoiceNo,Quantity,Status\n,a,1,o1,1,\n,b,1,o1,-1,\n,c,1,o1,2,\nu,d,2,o2,1,Cancelled"
    )
    found = [(event.user, event.kind, event.items) for event in events]
    assert found == [("a:o1", Kind.REFUND, ["b"]), ("a:o1", Kind.PURCHASE, ["a", "c"])]
    assert report.skipped == {"cancelled": 1}


def test_an_order_survives_a_bad_last_line_but_not_the_item_limit(load):
    big = "".join(f"v,{n},2,o2\n" for n in range(MAX_ITEMS + 1))
    events, report = load(f"user_id,item_id,timestamp,order_id\nu,a,1,o1\nu,{'x' * 300},1,o1\n{big}")
    assert [event.items for event in events] == [["a"]]
    assert report.rejected == {"id_too_long": 1, "too_many_items": MAX_ITEMS + 1}


def test_rows_without_times_keep_their_order(load):
    events, report = load("user_id,item_id\nu,b\n\nu,a\nu,b")
    found = [(event.event_id, event.time - events[0].time, event.items) for event in events]
    assert found == [("row-0", 0, ["b"]), ("row-1", 1, ["a"]), ("row-2", 2, ["b"])]
    assert "files.columns.timestamp" in str(report)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("2026-03-01 12:00:00 UTC", {"time_zone": "Asia/Tokyo"}, NOON),
        ("2026-03-01 07:00:00 -0500", {}, NOON),
        ("2026-03-01 13:00", {"time_zone": "Europe/Berlin"}, NOON),
        ("3/1/2026 12:00", {"time_format": "%m/%d/%Y %H:%M"}, NOON),
        ("1 Mar 2026 1:00 PM", {}, NOON + HOUR),
        ("20260301", {}, NOON - 12 * HOUR),
        ("20260301120000", {}, NOON),
        ("46082.5", {"time_format": "excel"}, NOON),
        ("46082", {"time_format": "unix"}, 46_082_000),
    ],
)
def test_times(load, text, options, expected):
    assert load(f"user_id,item_id,timestamp\nu,a,{text}", **options)[0][0].time == expected


def test_date_and_time_columns_are_joined(load):
    assert load("user_id,item_id,Date,Time\nu,a,2026-03-01,12:00:00")[0][0].time == NOON


@pytest.mark.parametrize(("zone", "expected"), [(None, NOON - HOUR), (UTC, NOON)])
def test_the_time_zone_applies_only_to_parquet_times_without_one(load, zone, expected):
    frame = pl.DataFrame({"user_id": [7.0], "item_id": [1], "timestamp": [datetime(2026, 3, 1, 12, tzinfo=zone)]})
    (event,), _ = load(frame.write_parquet, "log.parquet", time_zone="Europe/Berlin")
    assert (event.user, event.time) == ("u:7", expected)


@pytest.mark.parametrize(
    ("prices", "options", "expected"),
    [
        (["1,234", "2,5"], {}, [1.234, 2.5]),
        (["1,234", "$2.50"], {}, [1234, 2.5]),
        (["1.234"], {"decimal": ","}, [1234]),
    ],
)
def test_clear_numbers_or_the_option_settle_ambiguous_ones(load, prices, options, expected):
    events, _ = load("user_id;item_id;price\n" + "\n".join(f"u;a;{price}" for price in prices), **options)
    assert [event.prices[0] for event in events] == expected


def test_ga4_export_rows(load):
    def row(name, order):
        return {
            "event_date": "20260301",
            "event_timestamp": f"{NOON}000",
            "event_name": name,
            "event_params": [{"key": "ga_session_id", "value": {"string_value": None, "int_value": "55"}}],
            "user_id": None,
            "user_pseudo_id": "12.340",
            "ecommerce": {"transaction_id": order},
            "items": [{"item_id": "a", "price": "58.0", "quantity": "2"}, {"item_id": "(not set)", "price": None}],
        }

    rows = [row("view_item", "(not set)"), row("begin_checkout", None), row("purchase", "t1")]
    (click, order), report = load(json.dumps(rows), "ga4.json")
    assert (click.kind, click.user, click.session_id, click.order_id) == (Kind.CLICK, "a:12.340", "55", None)
    assert (order.order_id, order.time, order.items, order.prices) == ("t1", NOON, ["a"], [58])
    assert report.skipped == {"begin_checkout": 1}
    assert load(pl.DataFrame(rows).write_parquet, "ga4.parquet")[0] == [click, order]


def test_a_dotted_column_reaches_into_nested_json(load):
    line = '{"userId": "u", "properties": {"sku": 5}}'
    assert load(line, "log.jsonl", columns={"item_id": "properties.sku"})[0][0].items == ["5"]


def test_bad_rows_are_counted_by_reason_with_an_example(load):
    rows = ["u,a,pv,1,", "u,a,fav,,", ",a,pv,1,", "u,a,pv,soon,", "u,a,pv,1,free", "u,1.23E+15,pv,1,", "u,a,pv,1,2,3"]
    _, report = load("\n".join(["user_id,item_id,type,timestamp,price", *rows]))
    assert (report.used, report.skipped) == (1, {"fav": 1})
    assert report.rejected == dict.fromkeys(["no_user", "bad_timestamp", "bad_field", "rounded_id", "bad_row"], 1)
    assert "row 6: price 'free' is not a number" in str(report)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "user_id,item_id,time\nu,a,12/1/2010 8:26", "row 2.*files.time_format='%m/%d/%Y %H:%M'"),
        ("a.csv", "user_id,item_id,time\nu,a,46082.5", "files.time_format=excel"),
        ("a.csv", "user_id;item_id;price\nu;a;1.234", "row 2.*files.decimal"),
        ("a.csv", CLEAN.encode("cp1252"), "files.encoding"),
        ("a.csv", "1,2,pv\n3,4,pv", "files.header"),
        ("a.csv", "who,item_id\nu,a", "files.columns.user_id"),
        ("a.csv", "user_id,item_id,type\nu,a,look", "look 1.*files.event_names"),
        ("a.csv", "user_id,item_id\nu,", "no usable rows.*no_item"),
        ("a.csv", 'user_id,item_id\nu,"a\nv,b\n', "row 2 opens a quote"),
        ("a.csv", "", "no rows"),
        ("a.csv", lambda path: None, "No such file"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-20], "not a readable"),
        ("a.json", '[{"user_id": 1', "truncated"),
        ("a.parquet", CLEAN, "not a readable"),
        ("a.xlsx", CLEAN, "not a readable"),
        ("a.pdf", CLEAN, "must end in"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_file_fails_with_one_line_that_names_it(load, name, content, message):
    with pytest.raises(StreamrecError, match=message) as failure:
        load(content, name)
    assert name in str(failure.value)
    assert "\n" not in str(failure.value)


@pytest.mark.parametrize(
    "options", [{"time_zone": "Mars"}, {"encoding": "x"}, {"time_format": "dd/mm"}, {"columns": {"usr": "a"}}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValidationError):
        FileOptions(**options)


def test_the_options_load_without_polars():
    check = "import sys, connectors.files.options; sys.exit('polars' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
