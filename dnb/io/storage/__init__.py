"""Files on local disk and object stores: finding them, pinning them, and writing them whole."""
