"""Writing a policy: a first one, a draft from recorded runs, and a trial on them."""
