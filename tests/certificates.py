"""Certificates for servers on loopback."""

import ssl

import trustme


class Authority:
    """`file` holds its own certificate, for `SSL_CERT_FILE`."""

    def __init__(self, folder):
        self._ca, self.folder, self.file = trustme.CA(), folder, str(folder / "authority.pem")
        self._ca.cert_pem.write_to_path(self.file)

    def issue(self, name="server", **options):
        """The paths of a certificate and its key."""
        issued = self._ca.issue_cert("127.0.0.1", "localhost", **options)
        certificate, key = self.folder / f"{name}.pem", self.folder / f"{name}.key"
        issued.cert_chain_pems[0].write_to_path(certificate)
        issued.private_key_pem.write_to_path(key)
        return str(certificate), str(key)

    @property
    def trust(self):
        return ssl.create_default_context(cafile=self.file)
