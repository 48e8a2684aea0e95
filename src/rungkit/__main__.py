from rungkit.cli import main

main(prog_name="rungkit")
