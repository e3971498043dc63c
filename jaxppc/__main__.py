from jaxppc.cli.app import app

app(prog_name="jaxppc")
