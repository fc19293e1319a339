"""A served page, as a browser and as a plain client see it."""

import contextlib
import io
from dataclasses import dataclass

import numpy as np
import requests
from PIL import Image

MARKUP = "<img src=x onerror=alert(1)>\"'$(touch pwned)&"
VERSIONS = {"estimator_classifier": 1570000000}


@dataclass
class Site:
    origin: str
    grpc_port: int = 0
    token: str = ""

    def at(self, name, rest=""):
        return f"{self.origin}/ui/#/{name}/{VERSIONS.get(name, 1)}{rest}"

    def call(self, method, path, status=200, **options):
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        response = requests.request(method, self.origin + path, headers=headers, timeout=120, **options)
        assert response.status_code == status, response.text
        return response

    def ask(self, name, topic, entries=None, status=200, **query):
        path = f"/ui/api/models/{name}/{VERSIONS.get(name, 1)}/{topic}"
        return self.call(
            "GET" if entries is None else "POST", path, status, params=query, json=entries
        ).json()


@contextlib.contextmanager
def watched(browser, **options):
    """A tab that must show no script error, break no policy, and reach no other host."""
    settings = {
        "viewport": {"width": 1280, "height": 800},
        "permissions": ["clipboard-read", "clipboard-write"],
    }
    with browser.new_context(**settings | options) as context:
        page, troubles = context.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.on("dialog", lambda dialog: troubles.append(f"dialog: {dialog.message}") or dialog.dismiss())
        page.on("console", lambda line: "Failed to load resource" in line.text or troubles.append(line.text))
        local = ("http://127.0.0.1:", "blob:", "file:")
        page.on("request", lambda request: request.url.startswith(local) or troubles.append(request.url))
        yield page
        assert not troubles


def picture(width=16, height=12):
    """A PNG whose reddest pixel is in row 3, column 5, and its pixels."""
    pixels = np.random.default_rng(0).integers(0, 200, (height, width, 3), np.uint8)
    pixels[3, 5, 0] = 255
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=0)
    return file.getvalue(), pixels
