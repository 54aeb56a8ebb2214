from jobcube.cli import main

main(prog_name="jobcube")
