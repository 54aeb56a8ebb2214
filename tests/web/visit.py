"""A server, and a browser tab on it."""

import json

import yaml
from playwright.sync_api import expect

from tests.server.harness import Server
from tests.support import wait_for, write


class Site:
    def __init__(self, context, folder):
        self.page = context.new_page()
        self.server = Server(folder)
        self.faults = []
        context.on("weberror", lambda failure: self.faults.append(failure.error.stack))
        context.on("requestfinished", self._check_destination)

    def _check_destination(self, request):
        if not request.url.startswith("http://127.0.0.1:"):
            self.faults.append(request.url)

    def start(self, **settings):
        self.server.start(**settings)
        self.url, self.api, self.token = self.server.url, self.server.admin, self.server.admin.token
        return self

    def sign_in(self, token=None):
        self.page.goto(self.url)
        self.page.get_by_label("Token").fill(token or self.token)
        self.press("Sign in")
        expect(self.page.get_by_role("heading", name="Runs")).to_be_visible()
        return self.page

    def open(self, path):
        self.page.goto(f"{self.url}/#/{path}")

    def press(self, name):
        """In an open dialog, or else on the page."""
        dialog = self.page.get_by_role("dialog")
        (dialog if dialog.count() else self.page).get_by_role("button", name=name, exact=True).click()

    def submit(self, steps, **keys):
        return self.api.submit(yaml.safe_dump({"name": "demo", "steps": steps} | keys, sort_keys=False))

    def finished(self, run):
        wait_for(lambda: self.api.run(run)["finished_at"], "the run to end", interval=0.1)
        return run

    def expect_run(self, state):
        expect(self.page.locator(".run-title").get_by_role("status")).to_have_text(state)

    def box(self, name):
        return self.page.get_by_role("region", name="Graph").get_by_role("button", name=f"{name}:")

    def row(self, name):
        return self.page.get_by_role("listbox", name="Steps").get_by_role("option", name=f"{name}:")

    def tab(self, name):
        self.page.get_by_role("tab", name=name).click()
        return self.page.get_by_role("tabpanel", name=name)

    @property
    def log(self):
        return self.page.get_by_role("log")

    @property
    def details(self):
        return self.page.get_by_role("region", name="Details")


def notebook(*sources):
    """The first cell holds the parameters."""
    blank = {"cell_type": "code", "outputs": [], "execution_count": None}
    cells = [
        blank | {"id": f"c{index}", "source": source, "metadata": {"tags": [] if index else ["parameters"]}}
        for index, source in enumerate(sources)
    ]
    text = json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5})
    return write("report.ipynb", text)
