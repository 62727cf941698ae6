from nibbletools.compare.cli import main
from nibbletools.errors import run_tool

run_tool("compare", main)
