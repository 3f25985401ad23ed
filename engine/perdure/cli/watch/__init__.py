"""The live view of `perdure watch`. All text is passed to Textual as Text or Content, never as markup."""
