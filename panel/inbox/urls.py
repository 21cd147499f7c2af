"""URL patterns of the inbox's pages."""

from django.urls import path

from panel.inbox.views import cases, mail, setup

urlpatterns = [
    path("", mail.list_mail, name="inbox"),
    path("upload/", mail.upload_mail, name="upload-mail"),
    path("mail/<int:mail_id>/", mail.show_mail, name="mail"),
    path("mail/<int:mail_id>/original/", mail.download_original, name="original"),
    path("mail/<int:mail_id>/decide/", mail.decide_mail, name="decide-mail"),
    path("cases/", cases.list_cases, name="cases"),
    path("cases/<int:case_id>/", cases.show_case, name="case"),
    path("cases/<int:case_id>/revise/", cases.revise_case, name="revise"),
    path("drafts/", cases.list_drafts, name="drafts"),
    path("drafts/<int:draft_id>/", cases.change_draft, name="draft"),
    path("customers/", setup.list_customers, name="customers"),
    path("customers/new/", setup.edit_customer, name="new-customer"),
    path("customers/<int:customer_id>/", setup.edit_customer, name="customer"),
    path("customers/<int:customer_id>/remove/", setup.remove_customer, name="remove-customer"),
    path("settings/", setup.edit_settings, name="inbox-settings"),
    path("settings/past/", setup.fetch_past_mail, name="fetch-past"),
]
