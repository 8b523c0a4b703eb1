from jaxrestore.cli.main import main

main()
