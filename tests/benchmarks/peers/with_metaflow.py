"""One step only: a flow's steps are written out by hand. It must also have an `end`."""

import work
from metaflow import FlowSpec, step


class Flow(FlowSpec):
    @step
    def start(self):
        work.run()
        self.next(self.end)

    @step
    def end(self):
        pass


Flow()
