"""Tasks for benchmarks/training.py. The requests are model-labelled.

Each answer has eight requests: two to learn from, two to validate on, and four that training never sees.
The search was developed on `orders` and `tickets`. The others were written first, and not tuned to.
"""

# fmt: off
# A tool's name and its vague description, with the requests that it is right for.
TOOL_SETS = {
    "orders": {
        ("order_st", "Handles an order."): [
            "Where is the parcel of order {}?", "Has order {} been delivered yet?",
            "Track the parcel for order {}.", "When will order {} arrive?", "Has order {} shipped?",
            "What is the delivery status of order {}?", "Is order {} on its way?",
            "Who is delivering order {}?",
        ],
        ("order_rv", "Legacy entry point."): [
            "I want my money back for order {}.", "Refund order {}, please.",
            "Order {} arrived broken, so give me a refund.", "Please pay me back for order {}.",
            "Can I get reimbursed for order {}?", "Return my payment for order {}.",
            "I am owed a refund on order {}.", "Credit my card for order {}.",
        ],
        ("order_dc", "Back-office routine."): [
            "Send me the invoice for order {}.", "I need a copy of the invoice of order {}.",
            "My accountant wants the invoice for order {}.", "Email the receipt for order {}.",
            "Can I download the bill for order {}?", "I lost the invoice of order {}.",
            "Resend the VAT invoice of order {}.", "Get me a receipt for order {}.",
        ],
        ("order_cx", "Order operation."): [
            "Cancel order {}.", "I no longer want order {}, stop it.", "Please call off order {}.",
            "Cancel my order {} before it ships.", "I placed order {} by mistake, cancel it.",
            "Withdraw order {}.", "Do not send order {} after all.", "Can you cancel order {}?",
        ],
    },
    "servers": {
        ("host_a", "Runs on a host."): [
            "Restart server {}.", "Server {} hangs, so reboot it.", "Please power-cycle server {}.",
            "Give server {} a restart.", "Reboot machine {} now.", "Turn server {} off and on again.",
            "Server {} needs a reboot after the patch.", "Can you restart host {}?",
        ],
        ("host_b", "Ops helper."): [
            "Show the logs of server {}.", "What errors did server {} log today?",
            "Print the latest log lines from server {}.", "I need the log output of server {}.",
            "Tail the log on machine {}.", "Fetch the error log of server {}.",
            "What did server {} write to its log?", "Let me read the logs for host {}.",
        ],
        ("host_c", "See the runbook."): [
            "Back up server {}.", "Take a snapshot of server {}.",
            "Make a backup of server {} before the upgrade.", "Save a copy of the disk of server {}.",
            "Snapshot machine {}.", "Create a restore point for server {}.",
            "Run a backup on server {} now.", "I want host {} backed up.",
        ],
        ("host_d", "Version 2 of the old script."): [
            "How much CPU is server {} using?", "Show the memory usage of server {}.",
            "What is the load on server {}?", "Is server {} low on disk space?",
            "Give me the CPU and RAM figures of machine {}.", "How busy is server {}?",
            "Check the resource usage of server {}.", "How much free memory has host {}?",
        ],
    },
    "cards": {
        ("cms_01", "Card management."): [
            "Freeze card {}.", "I lost card {}, block it.", "Card {} was stolen.", "Lock card {} at once.",
            "Stop all payments on card {}.", "Please block card {}.", "Someone took card {}, disable it.",
            "Put a freeze on card {}.",
        ],
        ("cms_02", "Card service call."): [
            "What is the balance of card {}?", "How much money is left on card {}?",
            "Check the funds on card {}.", "Tell me the balance for card {}.",
            "How much do I have on card {}?", "Show the current balance of card {}.",
            "Is there any money on card {}?", "Balance of card {}, please.",
        ],
        ("cms_03", "Mainframe transaction."): [
            "I forgot the PIN of card {}.", "Reset the PIN for card {}.", "Send me a new PIN for card {}.",
            "Change the PIN on card {}.", "Card {} needs a new PIN.",
            "I cannot remember the code of card {}.", "Issue another PIN for card {}.",
            "My PIN for card {} is wrong.",
        ],
        ("cms_04", "Internal use."): [
            "List the recent purchases on card {}.", "Show the transactions of card {}.",
            "What did I buy with card {} last week?", "Get the statement for card {}.",
            "Which payments were made with card {}?", "Show my spending history on card {}.",
            "List the last ten charges on card {}.", "Where was card {} used yesterday?",
        ],
    },
    # Here the descriptions are misleading, as after a change of the code.
    "library": {
        ("item_x", "Borrows a book."): [
            "Extend my loan of book {}.", "Renew book {}.", "Can I keep book {} for two more weeks?",
            "I need more time with book {}.", "Please renew my loan on book {}.",
            "Push back the due date of book {}.", "Prolong the loan of book {}.",
            "I would like to renew book {}.",
        ],
        ("item_y", "Looks at a book."): [
            "Reserve book {} for me.", "Put a hold on book {}.", "Add me to the waiting list for book {}.",
            "I want to reserve book {}.", "Hold book {} until I come by.", "Make a reservation for book {}.",
            "Set book {} aside for me.", "Queue me for book {}.",
        ],
        ("item_z", "Updates a book."): [
            "Which shelf is book {} on?", "Where can I find book {}?", "What floor is book {} kept on?",
            "Locate book {}.", "Where in the library is book {}?", "Tell me the shelf of book {}.",
            "Which branch has book {}?", "I cannot find book {}, where is it?",
        ],
    },
}

# A prompt, and the answers that it should give.
PROMPTS = {
    "tickets": (
        "Route the customer's message.",
        {
            "billing": [
                "I was charged twice this month.", "Why is my invoice higher than usual?",
                "Please update my credit card.", "I need a refund for the last payment.",
                "My receipt shows the wrong price.", "When is my next payment due?",
                "You billed me after I cancelled.", "Can I pay by bank transfer?",
            ],
            "technical": [
                "The app crashes when I open it.", "I get error 500 on the dashboard.",
                "The export button does nothing.", "Pages load very slowly.",
                "The screen goes blank after the update.", "Uploading a file fails.",
                "Sync stopped working today.", "The search gives an error.",
            ],
            "shipping": [
                "My parcel has not arrived.", "Can I change the delivery address?",
                "The courier left the box in the rain.", "Where is my package?",
                "The tracking number shows nothing.", "How long does delivery take?",
                "My order went to the wrong house.", "Do you deliver to Norway?",
            ],
        },
    ),
    "reviews": (
        "Judge the review.",
        {
            "positive": [
                "Works perfectly and looks great.", "Best kettle I have owned.", "I love these shoes.",
                "Excellent value, would buy again.", "The sound is wonderful.", "Very happy with this lamp.",
                "Sturdy, light and comfortable.", "It exceeded my hopes.",
            ],
            "negative": [
                "Broke after two days.", "A waste of money.", "The fabric is thin and itchy.",
                "I regret buying this.", "The battery dies in an hour.", "Awful smell, sent it back.",
                "It never worked.", "Poorly made and ugly.",
            ],
        },
    ),
    "languages": (
        "Look at the message.",
        {
            "fr": [
                "Bonjour, comment allez-vous ?", "Je voudrais un café.", "Où est la gare ?",
                "Il pleut ce matin.", "Nous partons demain.", "Merci pour votre aide.",
                "Le livre est sur la table.", "J'aime la musique.",
            ],
            "de": [
                "Guten Morgen, wie geht es dir?", "Ich möchte einen Tee.", "Wo ist der Bahnhof?",
                "Heute regnet es.", "Wir fahren morgen ab.", "Danke für deine Hilfe.",
                "Das Buch liegt auf dem Tisch.", "Ich mag Musik.",
            ],
            "es": [
                "Hola, ¿cómo estás?", "Quisiera un zumo.", "¿Dónde está la estación?",
                "Hoy hace mucho calor.", "Salimos mañana.", "Gracias por tu ayuda.",
                "El libro está en la mesa.", "Me gusta la música.",
            ],
        },
    ),
}
