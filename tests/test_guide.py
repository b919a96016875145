"""Runs the guide's own examples, with only the addresses and topic names changed."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from tests.conftest import missing
from tests.deployment import eventually

PAGE = (Path(__file__).parents[1] / "docs/guide.md").read_text()
ITEMS = ["sku-2", "sku-5", "sku-7", "sku-9"]


def example(language, sign):
    (found,) = (text for text in re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL) if sign in text)
    return found


def test_the_guide_leads_from_an_export_to_lists(shop, tmp_path):
    if not (shutil.which("kcat") and shutil.which("curl")):
        missing("install kcat and curl")
    worker = shop.start()
    names = {
        f"STREAMREC_{line.split('=')[0].replace('.', '__')}".upper(): line.split("=")[1] for line in shop.assignments
    }
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": os.environ | names | {"PATH": path}, "text": True}

    def local(text):
        text = text.replace("127.0.0.1:9092", shop.broker).replace("127.0.0.1:8080", worker.address)
        topic = r'(?<=-t )\w+|(?<=")(clicks|purchases|recommendations)(?=",)'
        text = re.sub(topic, lambda name: getattr(shop.topics, name[0]), text)
        return text.replace("shop-site", f"{shop.topics.clicks}-site")

    def command(language, sign):
        return [*{"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}[language], local(example(language, sign))]

    def run(language, sign):
        return subprocess.check_output(command(language, sign), timeout=120, **options)

    @contextmanager
    def subscribed(*arguments):
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, **options) as process:
            try:
                yield [line.split(maxsplit=1) for line in islice(process.stdout, 3)]
            finally:
                process.kill()

    rows = [
        f"{visitor},{item},view,2026-02-0{visitor}T12:00:0{at}" for visitor in (1, 2) for at, item in enumerate(ITEMS)
    ]
    (tmp_path / "events.csv").write_text("\n".join(["visitorid,product_id,event,event_time", *rows]))
    (tmp_path / "products.csv").write_text("\n".join(["sku,name", *(f"{item},Mug" for item in ITEMS)]))
    (tmp_path / "shop.toml").write_text(settings := local(example("toml", "broker")))
    assert tomllib.loads(settings)["broker"] == shop.broker

    worker.ready()
    run("sh", "streamrec send")
    eventually(lambda: worker.metric("deployment_records", outcome="accepted") == len(rows) + len(ITEMS))
    run("python", "produce.py")
    run("sh", "kcat -b 127.0.0.1:9092 -P")

    with subscribed(*command("python", "subscribe.py")) as printed:
        assert sorted(shopper for shopper, _ in printed) == ["u1", "u1", "v1"]
        assert all("sku-5" in items.split() for _, items in printed)
    with subscribed("sh", "-c", "exec " + local(example("sh", "kcat -b 127.0.0.1:9092 -C"))) as printed:
        answered = {json.loads(answer)["event_id"]: shopper for shopper, answer in printed}
        assert answered == {"e1": "u1", "e2": "u1", "e3": "v1"}
    eventually(lambda: sorted(json.loads(run("sh", "curl"))["items"]) == ["sku-2", "sku-5"])
