from jaxppc.cli.app import run

run()
