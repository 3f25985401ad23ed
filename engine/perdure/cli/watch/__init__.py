"""The live view. All text goes in as Text or Content, never as markup."""
