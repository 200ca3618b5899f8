"""The code that all SQL stores share: the writer, transactions, decorators and migrations."""
