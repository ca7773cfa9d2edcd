from pcdc_async.cli import main

main()
