"""Exporting a patch to other runtimes' formats. An edit that a format cannot hold raises `InputError`."""
