from seqsmith.pipeline.cli.entry import main

main()
