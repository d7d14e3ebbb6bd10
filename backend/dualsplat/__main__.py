from dualsplat.cli import main

raise SystemExit(main())
