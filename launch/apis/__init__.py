"""Google's two APIs that create TPUs, each in one file behind `protocol.Api`."""
