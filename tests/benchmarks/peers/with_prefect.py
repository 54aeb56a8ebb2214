import work
from prefect import flow, task
from prefect.task_runners import ThreadPoolTaskRunner

step = task(work.run)


@flow(task_runner=ThreadPoolTaskRunner(max_workers=work.AT_ONCE))
def main():
    futures = []
    for number in range(work.SIZE):
        futures.append(step.submit(wait_for=[futures[other] for other in work.needs(number)]))
    for future in futures:
        future.result()


main()
