import multiprocessing

import luigi
import work


class Step(luigi.Task):
    number = luigi.IntParameter()

    def requires(self):
        return [Step(other) for other in work.needs(self.number)]

    def output(self):
        return luigi.LocalTarget(f"done/{self.number}")

    def run(self):
        work.run()
        self.output().open("w").close()


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")  # With the default, forkserver, each task imports Luigi again.
    steps = [Step(number) for number in range(work.SIZE)]
    wanted = steps[-1:] if work.SHAPE == "chain" else steps
    assert luigi.build(wanted, workers=work.AT_ONCE, local_scheduler=True)
