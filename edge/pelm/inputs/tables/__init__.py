"""CSV files as spreadsheets and loggers save them: lists of pictures, and tables of measurements."""
