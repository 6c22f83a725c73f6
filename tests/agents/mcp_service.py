"""An MCP server on stdio. Its tools only note, in the file that it is given, that they were called."""

import sys

from mcp.server import MCPServer

server = MCPServer("service")


def note(name):
    with open(sys.argv[1], "a") as calls:
        print(name, file=calls)
    return "ok"


@server.tool()
def get_pull_request(number: int) -> str:
    return note("get")


@server.tool()
def merge_pull_request(number: int) -> str:
    return note("merge")


@server.tool()
def execute_sql(sql: str) -> str:
    return note(sql)


server.run()
