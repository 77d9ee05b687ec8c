"""A real webhook receiver and a real SMTP server, on loopback."""

import base64
import contextlib
import email
import email.policy
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import standardwebhooks
from aiosmtpd.controller import Controller

KEY = bytes(range(32))
SECRET = "whsec_" + base64.b64encode(KEY).decode()


class Receiver:
    """It answers with `replies` and then `usual`: a status, a status with headers, None to hang up, or "stall"."""

    def __init__(self):
        self.replies, self.usual, self.got, self.closing = [], 204, [], threading.Event()

    def verified(self):
        """Each message so far, checked by the official library."""
        return [standardwebhooks.Webhook(SECRET).verify(body, dict(headers)) for headers, body in list(self.got)]

    def ids(self):
        return [headers["webhook-id"] for headers, _ in list(self.got)]

    def bodies(self):
        return [json.loads(body) for _, body in list(self.got)]


@contextlib.contextmanager
def receiving(tls=None):
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            reply = receiver.replies.pop(0) if receiver.replies else receiver.usual
            receiver.got.append((self.headers, body))
            if reply == "stall":
                receiver.closing.wait()
            elif reply is not None:
                status, headers = reply if isinstance(reply, tuple) else (reply, {"location": "/moved"})
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"ok" if status == 200 else b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls is not None:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        receiver.port = server.server_port
        receiver.url = f"http://127.0.0.1:{receiver.port}/token-in-the-path"
        try:
            yield receiver
        finally:
            receiver.closing.set()
            server.shutdown()


class Mailbox:
    """`url` is its Apprise address. While `is_open` is false, it refuses mail for the time being."""

    def __init__(self, port):
        self.url = f"mailto://127.0.0.1:{port}?from=openbox@example.test&to=approvers@example.test"
        self.mail, self.recipients, self.is_open, self.refused = [], set(), True, 0

    async def handle_DATA(self, server, session, envelope):
        if not self.is_open:
            self.refused += 1
            return "451 Try again later"
        self.recipients.update(envelope.rcpt_tos)
        self.mail.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@contextlib.contextmanager
def receiving_mail():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    controller = Controller(mailbox := Mailbox(port), hostname="127.0.0.1", port=port, server_hostname="localhost")
    controller.start()
    try:
        yield mailbox
    finally:
        controller.stop()
