"""Sockets on one address, never on all."""

import socket

LOOPBACK = "127.0.0.1"


def listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family, backlog=socket.SOMAXCONN)


def free_port(address: str) -> int:
    with listen(address, 0) as listener:
        return listener.getsockname()[1]


def resolve(name: str) -> str:
    return str(socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)[0][4][0])
