"""What all actors share: the supervisor, mailboxes, registries and slots."""
