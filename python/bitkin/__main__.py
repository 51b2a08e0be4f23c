from bitkin.cli.main import main

raise SystemExit(main())
