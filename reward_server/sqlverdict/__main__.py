from sqlverdict.cli.main import main

main()
