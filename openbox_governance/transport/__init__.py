"""How events reach a policy, in this process or on a server, and how its verdicts come back."""
