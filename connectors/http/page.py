"""The dashboard as one document, under a policy that lets only its own style and script run."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files

from aiohttp import web

_POLICY = (
    "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)


def page(status: int) -> web.Response:
    html, policy = _assembled()
    return web.Response(text=html, status=status, content_type="text/html", headers={"Content-Security-Policy": policy})


@cache
def _assembled() -> tuple[str, str]:
    html, style, script = (
        (files("connectors.http") / f"dashboard.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")
    )
    policy = _POLICY
    for element, content in (("style", style), ("script", script)):
        html = html.replace(f"</{element}>", f"{content}</{element}>")
        policy += f"; {element}-src 'sha256-{b64encode(sha256(content.encode()).digest()).decode()}'"
    return html, policy
