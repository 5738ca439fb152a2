"""A mounted Lustre file system over the driver: `make test-fs`."""
