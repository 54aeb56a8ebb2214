"""Keeps real runs going through the command line, while faults strike them at random moments."""

import math
import os
import random
import shutil
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.faults.promises import Ledger, check_run, now
from tests.support import wait_for, write

HERE = Path(__file__).parent
AT_ONCE = 2  # Runs, which compete for one queue.
ROUND = 10  # Faults between two checks.


class Trial:
    """The seed fixes the faults and their delays. What each one hits also depends on the machine's timing."""

    def __init__(self, jobcube, namespace=None, **settings):
        self.seed = int(os.environ.get("FAULT_SEED") or random.randrange(10**6))
        self.random = random.Random(self.seed)
        self.jobcube, self.namespace = jobcube, namespace
        self.ledger = Ledger(Path("ledger").absolute())
        self.processes = {}  # By pipeline name, which each run has its own of.
        self.steps = {}  # To add to the pipeline.
        self.checked = set()
        self._began, self._submitted = now(), 0
        self._outputs = []
        shutil.copy(HERE / "work.sh", ".")
        settings = {"queues": {"limited": {"max_concurrent": 2}}, "stop_grace": 3, **settings}
        namespace.configure(**settings) if namespace else write("jobcube.yaml", settings)
        print(f"Replay with FAULT_SEED={self.seed}")

    def go(self, faults, count):
        """Inject `count` of these faults, each as often as the others, and check every run."""
        injected, deck = Counter(), []
        while injected.total() < count:
            for _ in range(min(ROUND, count - injected.total())):
                deck = deck or self.random.sample(faults, len(faults))
                fault, choice = deck.pop(), self.random.random()
                runs = self._keep_busy()
                run = runs[int(choice * len(runs))]
                self.moment()
                print(f"{now():.2f} {fault.__name__} {run['id']} ({run['pipeline']})", flush=True)
                fault(self, run)
                injected[fault.__name__] += 1
            self._finish_and_check()
        print(f"{count} faults in {self._submitted} runs and {now() - self._began:.0f} s: {dict(injected)}")

    def moment(self):
        """Wait for any time at all, or until just after a step has ended, when a runner has most to store."""
        after_an_end, delay = self.random.random() < 0.5, self.random.random()
        if not after_an_end:
            time.sleep(delay * 0.5)
            return
        ends, deadline = self.ledger.file.read_text().count("ended"), now() + 1.5
        while self.ledger.file.read_text().count("ended") == ends and now() < deadline:
            time.sleep(0.002)
        time.sleep(delay**2 * 0.05)

    def start(self, run, *args, **options):
        """Start a command that works on this run, and keep its output."""
        self._outputs.append(output := Path(f"output-{len(self._outputs)}-{run['pipeline']}-{args[0]}"))
        with output.open("w") as file:
            process = self.jobcube.start(*args, **{"stdout": file} | options)
        process.output = output
        self.processes.setdefault(run["pipeline"], []).append(process)
        return process

    def submit(self):
        self._submitted += 1
        name, ledger = f"trial-{self._submitted}", str(self.ledger.folder)
        defaults = {"env": {"LEDGER": ledger, "PAUSE": 0.4 if self.namespace else 0.1}}
        if self.namespace:
            defaults["volumes"] = [f"{ledger}(hostpath):{ledger}"]
        pipeline = yaml.safe_load((HERE / "pipeline.yaml").read_text()) | {"name": name, "defaults": defaults}
        pipeline["steps"] |= self.steps
        key = f"key={self._submitted // 3}"  # Some runs save their first step's result, and some restore it.
        return self.start({"pipeline": name}, "run", write(f"{name}.yaml", pipeline), "-p", key)

    def carry_on(self, run):
        return self.start(run, "resume", run["id"])

    def living(self, run):
        return [process for process in self.processes[run["pipeline"]] if process.poll() is None]

    def kill(self, run):
        for process in self.living(run):
            process.kill()
            process.wait()

    @contextmanager
    def stopping(self, run, step=None, *, lasts=0.0):
        """Whatever runs meanwhile, or `lasts` seconds longer, may be cut short and run again."""
        span = [now(), math.inf]
        self.ledger.stops[run["id"], step].append(span)
        yield
        span[1] = now() + lasts

    def status(self, run):
        return self.jobcube.json("status", run["id"])

    def _runs(self):
        runs = self.jobcube.json("runs")
        assert self.ledger.full_disk or not [run["reason"] for run in runs if run["state"] == "failed"]
        return runs

    def _keep_busy(self):
        """The unfinished runs, each with a runner, after starting as many as are missing."""

        def busy():
            runs = {run["pipeline"]: run for run in self._runs()}
            unfinished = [run for run in runs.values() if run["state"] != "succeeded"]
            for run in unfinished:
                if not self.living(run):
                    self.carry_on(run)
            starting = [
                name for name in self.processes if name not in runs and self.living({"pipeline": name})
            ]
            for _ in range(AT_ONCE - len(unfinished) - len(starting)):
                self.submit()
            return [run for run in unfinished if run["has_runner"]]

        return wait_for(busy, "a run to be under way", timeout=120)

    def _finish_and_check(self):
        for name, processes in self.processes.items():
            for process in processes:
                try:
                    process.wait(240)
                except subprocess.TimeoutExpired:
                    raise AssertionError(f"{name} hangs:\n{process.output.read_text()[-2000:]}") from None
        for _ in range(2):  # The first resume may adopt a step that a full disk had failed.
            for process in [self.carry_on(run) for run in self._runs() if run["state"] != "succeeded"]:
                process.wait(240)
        for run in self._runs():
            check_run(self.ledger, self.status(run), self.jobcube("logs", run["id"]).stdout)
            self.checked.add(run["id"])
        for output in self._outputs:
            assert "Traceback" not in output.read_text(), output.read_text()[-3000:]
        self._check_queue()
        if self.namespace:
            assert self.namespace.objects() == [], "a finished run still has objects"
        self._clean()
        self.processes.clear()

    def _check_queue(self):
        """A dead runner's slot is freed only once it is wanted, so two steps that need each other ask."""
        if self.jobcube.json("queue")["holders"]:
            meet = "touch {{ item }}; until [ -e a ] && [ -e b ]; do sleep 0.1; done"
            step = {"for_each": ["a", "b"], "queue": "limited", "run": meet}
            self.jobcube("run", write("probe.yaml", {"steps": {"meet": step}}), timeout=60)
        queue = self.jobcube.json("queue")
        assert queue["holders"] + queue["waiting"] == [], "a finished run is still in the queue"

    def _clean(self):
        """The first try is killed. After the second, nothing is left of any run or cached result."""
        cleaner = self.jobcube.start("clean")
        time.sleep(self.random.uniform(0.15, 0.4))
        cleaner.kill()
        cleaner.wait()
        wait_for(lambda: self.jobcube("clean", code=None).code == 0, "a server to finish the first try")
        self.jobcube("clean", "--cache")
        home = Path(os.environ["JOBCUBE_HOME"])
        assert self.jobcube.json("runs") == []
        assert [path for path in home.glob("runs/*/**/*") if path.is_file()] == []
        assert list(home.glob("cache/*")) == []
        if self.namespace:
            assert self.namespace.objects() == [], "a killed `clean` left objects"
