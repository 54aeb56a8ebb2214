import doit
import work

DOIT_CONFIG = {"num_process": work.AT_ONCE, "par_type": "thread", "dep_file": "doit.db"}


def task_step():
    for step in range(work.SIZE):
        needs = [f"step:{other}" for other in work.needs(step)]
        yield {"name": str(step), "actions": [work.COMMAND], "task_dep": needs}


doit.run(globals())
