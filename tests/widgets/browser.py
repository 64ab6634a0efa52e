"""Drives Chromium against a JupyterLab of its own, on loopback. The benchmark uses this too."""

import io
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat
import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

PATIENCE_MS = 90_000
STAGE = "window.skysift.stages.at(-1)"


def find_chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium():
    """Yield a browser that can reach nothing but this machine's loopback address."""
    with sync_playwright() as playwright:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=[rules])
        yield browser
        browser.close()


@contextmanager
def jupyter_lab(folder):
    """Yield the address and token of a server that has none of the user's settings."""
    home, token = folder / ".jupyter", secrets.token_hex()
    places = {f"JUPYTER_{kind}_DIR": str(home / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    settings = {
        "ServerApp.ip": "127.0.0.1",
        "ServerApp.port": 0,
        "ServerApp.allow_root": True,
        "LabApp.expose_app_in_browser": True,
        "LabApp.extension_manager": "readonly",
        "LabApp.news_url": "",
        "LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
    }
    options = [f"--{name}={value}" for name, value in settings.items()]
    # Otherwise a question about Jupyter's news pops up over the controls.
    news = home / "CONFIG/lab/user-settings/@jupyterlab/apputils-extension"
    news.mkdir(parents=True, exist_ok=True)
    (news / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    with (home / "log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", "--no-browser", *options],
            cwd=folder,
            env=os.environ | places | {"JUPYTER_TOKEN": token, "IPYTHONDIR": str(home / "ipython")},
            stdout=log,
            stderr=log,
        )
    try:
        record, deadline = home / "RUNTIME" / f"jpserver-{server.pid}.json", time.time() + 90
        while "is running at" not in (home / "log").read_text():
            if server.poll() is not None or time.time() > deadline:
                raise RuntimeError((home / "log").read_text())
            time.sleep(0.1)
        yield f"http://127.0.0.1:{json.loads(record.read_text())['port']}", token
    finally:
        server.terminate()
        server.wait()


class Page:
    """A browser tab, and the last viewer on it."""

    def __init__(self, browser, size=(1500, 1500), **options):
        viewport = dict(zip(("width", "height"), size, strict=True))
        self.page = page = browser.new_page(viewport=viewport, **options)
        page.set_default_timeout(PATIENCE_MS)
        self.errors, self.requests = [], []
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("request", lambda request: self.requests.append(request.url))

    def ask(self, expression):
        """Evaluate JavaScript in which ``stage`` is the viewer."""
        return self.page.evaluate(f"(stage => {expression})({STAGE})")

    def until(self, read, test):
        """Poll ``read`` until its value passes ``test``, and return that value."""
        deadline = time.time() + PATIENCE_MS / 1000
        while not test(value := read()):
            assert time.time() < deadline, f"still {value!r}; page errors: {self.errors}"
            self.page.wait_for_timeout(40)
        return value

    def wait_for_viewer(self):
        self.page.wait_for_function(f"window.skysift && {STAGE}?.doc.is_idle")

    def view(self):
        return np.array(self.ask("stage.view()"))

    def frames(self):
        """Return each panel's image as its left, bottom, width, height, columns and rows."""
        return np.array(
            self.ask("""stage.panels.map(panel => {
                const get = name => panel.renderers[0].data_source.get_array(name)[0]
                const [rows, columns] = get("image").shape
                return [...["x", "y", "dw", "dh"].map(get), columns, rows]
            })""")
        )

    def settle(self):
        """Wait until the kernel's frames cover the view at the screen's resolution."""

        def fits(state):
            (left, right, bottom, top), (x, y, width, height, columns, _) = state[0], state[1][0]
            pixel = width / columns
            margins = np.array([left - x, bottom - y, x + width - right, y + height - top]) / pixel
            return (abs(margins - 0.5) < 0.51).all() and 0.49 < columns / self.box()[2] < 1.02

        self.until(lambda: (self.view(), self.frames()), fits)

    def box(self, index=0, name="panel"):
        """Return the left, top, width and height of a figure's frame on the screen."""
        return self.ask(f"""{{
            const view = stage.views.get_one(stage.named("{name}")[{index}])
            const {{x, y}} = view.el.getBoundingClientRect(), box = view.frame.bbox
            return [x + box.x, y + box.y, box.width, box.height]
        }}""")

    def on_screen(self, x, y, index=0):
        """Return where plot coordinates are, by the axes' ranges."""
        (left, right, bottom, top), (sx, sy, width, height) = self.view(), self.box(index)
        return sx + width * (x - left) / (right - left), sy + height * (top - y) / (top - bottom)

    def picture(self, index=0):
        """Return a screenshot of a panel's frame as (y, x, RGB), top row first."""
        clip = dict(zip(("x", "y", "width", "height"), self.box(index), strict=True))
        shot = Image.open(io.BytesIO(self.page.screenshot(clip=clip)))
        return np.asarray(shot.convert("RGB")).astype(int)

    def wheel(self, amount, index=0):
        x, y, width, height = self.box(index)
        self.page.mouse.move(x + width / 2, y + height / 2)
        self.page.mouse.wheel(0, amount)

    def drag(self, dx, dy, index=0):
        x, y, width, height = self.box(index)
        self.page.mouse.move(x + width / 2, y + height / 2)
        self.page.mouse.down()
        self.page.mouse.move(x + width / 2 + dx, y + height / 2 + dy, steps=4)
        self.page.mouse.up()

    def column(self, name):
        """Return the table's visible cells of a column, from the top."""
        return self.ask(f"""{{
            const view = stage.views.get_one(stage.table)
            const at = stage.table.columns.findIndex(column => column.field === "{name}")
            return [...view.shadow_el.querySelectorAll(".slick-row")]
                .sort((a, b) => a.getBoundingClientRect().y - b.getBoundingClientRect().y)
                .map(row => row.querySelector(".l" + at).textContent)
        }}""")

    def sort_by(self, name):
        self.page.locator(".slick-header-column", has_text=name).last.click()


class Notebook(Page):
    """A notebook of one cell, open in JupyterLab."""

    def __init__(self, browser, server, path, **options):
        super().__init__(browser, **options)
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        cells = [nbformat.v4.new_code_cell()]
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), path)
        address, token = server
        self.page.goto(f"{address}/lab/workspaces/{path.stem}/tree/{path.name}?token={token}")
        self.session = "jupyterapp.shell.currentWidget.sessionContext.session"
        self.code = None
        self.wait_for_kernel()

    def wait_for_kernel(self):
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        self.page.wait_for_function(f"{kernel}?.connectionStatus === 'connected'")
        self.page.evaluate(f"{kernel}.requestKernelInfo()")

    def run(self, code):
        self.code, cell = code, "jupyterapp.shell.currentWidget.content.widgets[0]"
        self.page.evaluate(f"code => {cell}.model.sharedModel.setSource(code)", code)
        self.page.evaluate("window.skysift?.stages.splice(0)")
        self.page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => 0)")
        failure = self.page.locator(".jp-OutputArea-output", has_text="Traceback")
        assert not failure.count(), failure.inner_text()
        self.wait_for_viewer()
        self.until(self.readout, bool)

    def restart(self):
        self.page.evaluate(f"{self.session}.kernel.restart()")
        self.wait_for_kernel()

    def close(self):
        self.page.evaluate(f"{self.session}.shutdown()")
        self.page.close()

    def readout(self):
        return self.page.locator(".skysift-readout").last.inner_text()

    def control(self, label):
        """Return the ipywidget that has this label."""
        labelled = self.page.get_by_text(label, exact=True)
        return self.page.locator(".skysift-controls > *", has=labelled).last

    def enter(self, label, text):
        """Type into a text box, or a slider's number, and press Enter."""
        box = self.control(label).locator("input, .widget-readout").last
        box.fill(text)
        box.press("Enter")

    def choose(self, label, option):
        self.control(label).locator("select").select_option(label=option)

    def press(self, label):
        self.page.locator(".skysift-controls").get_by_role("button", name=label).click()
