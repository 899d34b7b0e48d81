from llava_probe.cli import main

main()
