"""All that depends on the operating system: durable files, locks, processes and threads."""
