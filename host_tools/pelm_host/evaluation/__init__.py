"""Scoring a store on labelled data, and the page that shows it."""
